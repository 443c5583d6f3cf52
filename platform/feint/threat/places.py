"""From a sensor's place in the user's own observation, to its numbers in the one that the policy sees."""

import math
from collections.abc import Mapping, Sequence

import gymnasium
import numpy as np

from feint.base.errors import InputError, located, unknown
from feint.base.trees import leaves
from feint.simulators.layout import Layout
from feint.simulators.spaces import AGENTS, TeamSpace, numbering, size_of, space_tree
from feint.simulators.wiring import NOWHERE
from feint.threat import SurfaceChoice
from feint.threat.sensors import Sensor

NOBODY = -1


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


def owners_of(layout: Layout, choice: SurfaceChoice, sensors: Mapping[str, Sensor]) -> np.ndarray:
    """For each number that the policy sees: its sensor's place among the sorted names, or `NOBODY`."""
    agents = attacked_agents(layout.space, choice)
    owners = np.full(size_of(layout.space), NOBODY)
    for place, name in enumerate(sorted(sensors)):
        with located(f"sensors.{name}"):
            own = _named(layout, sensors[name].key, sensors[name].spans, agents)
            if (owners[own] != NOBODY).any():
                raise InputError(f"overlaps {sorted(sensors)[owners[own].max()]}; give each number to one sensor")
            owners[own] = place
    return owners


def on_surface(layout: Layout, choice: SurfaceChoice, eligible: np.ndarray) -> np.ndarray:
    """Flags for the chosen numbers, among those that the channel can change."""
    agents = attacked_agents(layout.space, choice)
    eligible = eligible & ~layout.hidden
    if not choice.keys and not choice.features:
        return eligible if agents is None else eligible & _named(layout, None, None, agents)
    keys = choice.keys or list(_readable(layout, *_users_view(layout), eligible))
    if choice.features and len(keys) > 1:
        raise InputError("`features` needs a single array; name its key with `keys`")
    spans = [range(index, index + 1) for index in choice.features] if choice.features else None
    chosen = np.zeros_like(eligible)
    for key in keys:
        chosen |= _named(layout, key or None, spans, agents, eligible)
    return chosen


def as_readings(layout: Layout, owners: np.ndarray) -> np.ndarray:
    """One reading has one error, which its older copies keep. So to name any copy is to name the newest alone."""
    lineage = layout.lineage
    named = np.flatnonzero(owners != NOBODY)
    newest = lineage.firsts(lineage.earlier == NOWHERE)
    readings = np.full_like(owners, NOBODY)
    readings[newest[named]] = owners[named]
    return np.where((owners != NOBODY) & (lineage.earlier == NOWHERE), owners, readings)


def made_up(layout: Layout) -> np.ndarray:
    """Flags for what the wrappers have added, such as a clock, if all of the user's numbers are found without it."""
    own, origins = _users_view(layout)
    return (origins == NOWHERE) & np.isin(np.arange(size_of(own)), origins).all()


def _users_view(layout: Layout) -> tuple[gymnasium.Space, np.ndarray]:
    return layout.wiring.own, layout.wiring.origins


def _readable(
    layout: Layout, space: gymnasium.Space, origins: np.ndarray, eligible: np.ndarray | bool = True
) -> dict[str, gymnasium.Space]:
    """The leaves of `space`, without those that reach the policy only as masks, or as what is not `eligible`."""
    usable = ~layout.hidden & eligible
    reaching = {path: np.isin(origins, places) for path, places in numbering(space).items()}
    return {path: leaf for path, leaf in leaves(space_tree(space)).items() if usable[reaching[path]].any()}


def _named(
    layout: Layout,
    key: str | None,
    spans: Sequence[range] | None,
    agents: np.ndarray | None,
    eligible: np.ndarray | bool = True,
) -> np.ndarray:
    """A flag for each number that the policy sees. A key that only a wrapper gives is looked up in what that gives."""
    space, origins = _users_view(layout)
    if key is not None and key not in numbering(space) and key in layout.places:
        space, origins = layout.space, np.arange(len(origins))
    elif spans and layout.wiring.lost_in:
        raise InputError(
            f"the wrapper {layout.wiring.lost_in} computes new numbers from the readings, so an index of yours cannot "
            "be followed through it; put it inside your environment's function, and give indices of what that shows"
        )
    found = _readable(layout, space, origins, eligible)
    if not found:
        raise InputError(f"observations of {space} hold no real numbers or pixels to perturb")
    if key is None:
        if len(found) > 1 and not isinstance(space, TeamSpace):
            raise InputError(f"the observation has several arrays; give `key`, one of {', '.join(found)}")
        key = AGENTS if isinstance(space, TeamSpace) else next(iter(found))
    elif list(numbering(space)) == [""]:
        raise InputError("`key` is for a Dict, and this is one array; give `features` alone")
    elif key not in found:
        if key in numbering(space) and key not in _readable(layout, space, origins):
            raise InputError(f"{key} is a mask, or no number that the policy sees, so it never changes; leave it out")
        raise unknown("key" if eligible is True else "attackable key", key, found)
    named = np.isin(origins, numbering(space)[key][_read(found[key], spans, agents)])
    if not named.any():
        raise InputError("the environment's wrappers keep these numbers from the policy; leave them out")
    # Flags within a vector may be a sensor's too, and whoever gives their indices says so.
    return named if spans else named & ~layout.hidden


def _read(leaf: gymnasium.Space, spans: Sequence[range] | None, agents: np.ndarray | None) -> np.ndarray:
    """A flag for each number of the leaf. In a team, `spans` are of each agent's own."""
    rows = np.ones(1, bool) if agents is None else agents
    size = math.prod(leaf.shape or ()) // len(rows)
    own = np.zeros(size, bool)
    for span in spans or [range(size)]:
        if span.stop > size:
            raise InputError(
                f"feature {span[-1]} is past the end; there are {size} numbers, from 0 to {size - 1}, "
                "before any stack or wrapper of feint's"
            )
        own[span.start : span.stop] = True
    return np.outer(rows, own).ravel()
