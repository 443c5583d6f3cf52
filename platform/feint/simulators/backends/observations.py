"""Turns the observations of a library's whole batch into tensors of some of its rows."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from feint.base.devices import take_rows, to_device
from feint.base.errors import InputError
from feint.base.trees import Tree, leaves, paths, tree_map
from feint.simulators.backends.groups import groups_of
from feint.simulators.custom import shaped_like
from feint.simulators.opaque import is_numeric
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import space_tree


class Observations:
    def __init__(self, recipe: Recipe, given: gymnasium.Space) -> None:
        """`given` is the library's space of one row. A dict holds groups if the recipe or a critic's key says so."""
        self._spaces = space_tree(given)
        self._paths = paths(self._spaces)
        for path, leaf in leaves(self._spaces).items():
            if not is_numeric(leaf):
                raise InputError(
                    f"its observation{path and f' at {path}'} is a {type(leaf).__name__}, and a batched simulator may "
                    "give only numbers; give an `env` that makes one gymnasium.Env"
                )
        self._groups: Sequence[str] = ()
        self.space = given
        """What the policy sees of one row."""
        if isinstance(given, spaces.Dict) and (recipe.groups or "privileged_state" in given.keys()):  # noqa: SIM118
            self._groups = groups_of(recipe, list(given.keys()))
            self.space = spaces.flatten_space(spaces.Tuple(given[name] for name in self._groups))

    def rows(self, observed: Any, places: np.ndarray | None = None) -> Tree:
        """As an `Outcome` has them. Without `places`, all rows, which may then share memory with `observed`."""

        def of_leaf(space: gymnasium.Space, path: str, leaf: Any) -> Tensor:
            if isinstance(leaf, Tensor):
                dtype = torch.from_numpy(np.zeros(0, space.dtype)).dtype
                rows = to_device(leaf if places is None else take_rows(leaf, places)).detach().to(dtype)
            else:
                array = np.asarray(leaf, space.dtype)
                rows = torch.as_tensor(array if places is None else array.take(places, 0))
            if rows.shape[1:] != space.shape:
                raise InputError(
                    f"a row's observation{path and f' at {path}'} has the shape {tuple(rows.shape[1:])}, and its "
                    f"space says {space.shape}; correct `single_observation_space`"
                )
            return rows.float() if rows.dtype == torch.uint8 else rows

        tensors = tree_map(of_leaf, self._spaces, self._paths, shaped_like(self._spaces, observed))
        if not self._groups:
            return tensors
        return torch.cat([tensors[name].reshape(len(tensors[name]), -1) for name in self._groups], 1)
