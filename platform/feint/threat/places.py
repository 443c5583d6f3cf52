"""Finds the numbers of a space that a sensor reads."""

import math
from collections.abc import Mapping, Sequence

import gymnasium
import numpy as np

from feint.base.errors import InputError, located, unknown
from feint.base.trees import leaves
from feint.envs.spaces import AGENTS, ALIVE, MASK, TeamSpace, space_tree
from feint.threat import SurfaceChoice
from feint.threat.sensors import Sensor

NOBODY = -1


def readable(space: gymnasium.Space) -> dict[str, gymnasium.Space]:
    """Its leaves by path, without those that only say who may do what."""
    hidden = (MASK, ALIVE) if isinstance(space, TeamSpace) else (MASK,)
    return {path: leaf for path, leaf in leaves(space_tree(space)).items() if path.rpartition(".")[2] not in hidden}


def attacked_agents(space: gymnasium.Space, choice: SurfaceChoice) -> np.ndarray | None:
    """A flag for each agent of a team."""
    if not isinstance(space, TeamSpace):
        if choice.agents:
            raise InputError("`agents` needs a team, and this environment has one agent; leave it out")
        return None
    places = {key: index for index, name in enumerate(space.names) for key in (str(index), name)}
    for agent in choice.agents or ():
        if str(agent) not in places:
            raise unknown("agent", agent, space.names)
    return np.isin(np.arange(len(space.names)), [places[str(agent)] for agent in choice.agents or space.names])


def owners_of(space: gymnasium.Space, choice: SurfaceChoice, sensors: Mapping[str, Sensor]) -> dict[str, np.ndarray]:
    """For each leaf that is read, flattened: each number's place among the sorted names of the sensors, or `NOBODY`."""
    agents = attacked_agents(space, choice)
    owners: dict[str, np.ndarray] = {}
    for place, name in enumerate(sorted(sensors)):
        with located(f"sensors.{name}"):
            path = path_of(sensors[name], space)
            own = _read(readable(space)[path], sensors[name].spans, agents)
            taken = owners.setdefault(path, np.full(len(own), NOBODY))
            if (taken[own] != NOBODY).any():
                raise InputError(f"overlaps {sorted(sensors)[taken[own].max()]}; give each number to one sensor")
            taken[own] = place
    return {path: owners[path] for path in readable(space) if path in owners}


def owners_as_one(space: gymnasium.Space, choice: SurfaceChoice) -> dict[str, np.ndarray]:
    """As `owners_of`, if the whole surface were one sensor."""
    agents = attacked_agents(space, choice)
    found = readable(space)
    paths = [path_of(Sensor(key=key), space) for key in choice.keys] if choice.keys else list(found)
    if choice.features and len(paths) > 1:
        raise InputError("`features` needs a single array; name its key with `keys`")
    spans = [range(index, index + 1) for index in choice.features] if choice.features else None
    return {path: np.where(_read(found[path], spans, agents), 0, NOBODY) for path in paths}


def path_of(sensor: Sensor, space: gymnasium.Space) -> str:
    found = readable(space)
    if sensor.key is None:
        if len(found) > 1 and not isinstance(space, TeamSpace):
            raise InputError(f"the observation has several arrays; give `key`, one of {', '.join(found)}")
        return AGENTS if isinstance(space, TeamSpace) else next(iter(found))
    if list(found) == [""]:
        raise InputError("`key` is for a Dict, and this is one array; give `features` alone")
    if sensor.key not in found:
        raise unknown("key", sensor.key, found)
    return sensor.key


def _read(leaf: gymnasium.Space, spans: Sequence[range] | None, agents: np.ndarray | None) -> np.ndarray:
    """A flag for each number of the leaf. In a team, `spans` are of each agent's own."""
    rows = np.ones(1, bool) if agents is None else agents
    size = math.prod(leaf.shape or ()) // len(rows)
    own = np.zeros(size, bool)
    for span in spans or [range(size)]:
        if span.stop > size:
            raise InputError(f"feature {span[-1]} is past the end; there are {size} numbers, from 0 to {size - 1}")
        own[span.start : span.stop] = True
    return np.outer(rows, own).ravel()
