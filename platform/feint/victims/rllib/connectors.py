"""RLlib's connectors are NumPy. These are the ones that change values, redone in torch so that gradients pass."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.utils.filter import RunningStat
from ray.rllib.utils.numpy import SMALL_NUMBER
from torch import Tensor
from torch.nn.functional import one_hot

from feint.base.errors import InputError
from feint.base.trees import Tree, leaves
from feint.victims.policy import Normalizer
from feint.victims.rllib.internals import removed_keys

_PLUMBING = {
    "AddObservationsFromEpisodesToBatch",
    "AddTimeDimToBatchAndZeroPad",
    "AddStatesFromEpisodesToBatch",
    "AgentToModuleMapping",
    "ModuleToAgentUnmapping",
    "BatchIndividualItems",
    "NumpyToTensor",
    "GetActions",
    "TensorToNumpy",
    "UnBatchToIndividualItems",
    "RemoveSingleTsTimeRankFromBatch",
    "ListifyDataForVectorEnv",
}
"""Connectors that change no value."""
_REDONE = {"MeanStdFilter", "FlattenObservations", "FrameStacking", "NormalizeAndClipActions"}


def _sorted_leaves(space: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """RLlib takes the keys of a Dict in alphabetical order, whatever order the space has."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield prefix, space
        return
    for key in sorted(space.keys()) if isinstance(space, spaces.Dict) else range(len(space)):
        yield from _sorted_leaves(space[key], f"{prefix}.{key}".lstrip("."))  # type: ignore[index]


def action_mapping(space: spaces.Box, normalize_actions: bool) -> tuple[Tensor, Tensor]:
    """The scale and offset by which RLlib maps a module's action, on [-1, 1], to the environment's."""
    low, high = torch.tensor(space.low).float(), torch.tensor(space.high).float()
    if normalize_actions and space.is_bounded():
        return (high - low) / 2, (high + low) / 2
    return torch.ones_like(low), torch.zeros_like(low)


def frozen_filter(connector: Any, agent: Any = None) -> Normalizer:
    """Of a `MeanStdFilter`, which works on one array."""
    state = connector.get_state()[agent]
    stats = RunningStat.from_state(state["running_stats"][0])
    if stats.n < 2:
        raise InputError("its MeanStdFilter holds no statistics; copy the whole checkpoint, with `env_runner/`")
    mean = stats.mean if state["de_mean_to_zero"] else np.zeros_like(stats.mean)
    std = stats.std + SMALL_NUMBER if state["de_std_to_one"] else np.ones_like(stats.mean)
    return Normalizer(torch.tensor(mean).double(), torch.tensor(std).double(), state["clip_by_value"])


def _input_space(connector: Any, agent: Any) -> Any:
    return connector.input_observation_space if agent is None else connector.input_observation_space[agent]


class _Flatten:
    def __init__(self, connector: Any, agent: Any) -> None:
        found = _sorted_leaves(_input_space(connector, agent))
        removed = removed_keys(connector)
        self._spaces = {path: space for path, space in found if path.partition(".")[0] not in removed}

    def __call__(self, observation: Tree) -> Tensor:
        found, parts = leaves(observation), []
        for path, space in self._spaces.items():
            columns = found[path].reshape(found[path].shape[0], -1)
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                choices = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
                parts += [one_hot(columns[:, index].long(), count) for index, count in enumerate(choices)]
            else:
                parts.append(columns)
        return torch.cat([part.float() for part in parts], -1)

    def undone(self, flat: Tensor) -> Tree:
        """A statistic of the flat vector, as it bears on each array that went into it."""
        sizes = [spaces.flatdim(space) for space in self._spaces.values()]
        parts = zip(self._spaces.items(), flat.split(sizes), strict=True)
        arrays = {path: part.reshape(space.shape) for (path, space), part in parts if isinstance(space, spaces.Box)}
        return arrays.get("", arrays)


class Connectors:
    """To skip a connector that changes values would load another policy, so an unknown one is refused."""

    def __init__(self, inward: Any, outward: Any, agent: Any = None) -> None:
        """In a multi-agent checkpoint, as they bear on `agent`."""
        self.observation_space = _input_space(inward, agent)
        self.steps: list[Callable[[Tree], Tree]] = []
        self.normalizer: Normalizer | None = None
        """What the steps do to the scale of each raw number."""
        self._found: dict[str, Any] = {}
        for connector in (*inward.connectors, *outward.connectors):
            name = type(connector).__name__
            if (
                name not in _PLUMBING | _REDONE
                or not type(connector).__module__.startswith("ray.rllib")
                or name in self._found.keys() & _REDONE
            ):
                raise InputError(
                    f"feint cannot differentiate the connector {name}; redo it in torch, as file.py:function"
                )
            self._found[name] = connector
            if name == "FlattenObservations":
                self.steps.append(_Flatten(connector, agent))
            elif name == "MeanStdFilter":
                stats, flatten = frozen_filter(connector, agent), self.steps[-1] if self.steps else None
                self.normalizer = stats.rearranged(flatten.undone) if isinstance(flatten, _Flatten) else stats
                self.steps.append(stats)
        self.stacks_frames = "FrameStacking" in self._found
        mapping = self._found.get("NormalizeAndClipActions")
        self.normalizes_actions = mapping is not None and mapping.normalize_actions
        self.clips_actions = mapping is not None and mapping.clip_actions
