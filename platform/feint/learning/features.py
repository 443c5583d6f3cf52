"""What a small network of the attacker's is told of an observation."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from feint.base.errors import StepError
from feint.base.trees import Tree, leaves
from feint.datasets.reader import Dataset, Window
from feint.learning.encoders import finite
from feint.learning.replay import read
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.simulators.spaces import Picture, is_image, space_tree

_POOLED = 12


class Features:
    """Vectors as they are. Images through the first model's last hidden layer if access allows, and else shrunk."""

    def __init__(self, arena: Arena) -> None:
        found = leaves(space_tree(arena.spaces[0]))
        self._model = arena.models[0]
        self._pictures = {
            path: Picture.of(space.shape, arena.recipe.stacked) for path, space in found.items() if is_image(space)
        }
        layered = any(isinstance(layer, nn.Linear) for layer in self._model.modules())
        self._hidden = bool(self._pictures) and layered and arena.threat.access != "query"

    def __deepcopy__(self, memo: object) -> "Features":
        """A copy of a network that holds it, such as a target network, does not take the victim along."""
        return self

    def of(self, scene: Scene, ages: Tensor | None = None) -> Tensor:
        """Of the observation, and then of the threat, if earlier steps limit this one."""
        seen = self(scene.observation, ages)
        return seen if scene.threat_state is None else torch.cat([seen, scene.threat_state], -1)

    @torch.no_grad()
    def __call__(self, observation: Tree, ages: Tensor | None = None) -> Tensor:
        """[batch, features]. With `ages` the last is the step's number, by which an episode's end can be foreseen."""
        found = leaves(observation)
        count = len(next(iter(found.values())))
        parts = [finite(leaf) for path, leaf in found.items() if path not in self._pictures]
        if self._hidden:
            parts.append(read(self._model, observation, self._model.initial_memory(count)).features)
        else:
            parts += [adaptive_avg_pool2d(p.to_planes(found[path]), _POOLED) for path, p in self._pictures.items()]
        return torch.cat([part.reshape(count, -1).float() for part in (*parts, ages) if part is not None], -1)


def matching(features: Tensor, width: int) -> Tensor:
    if features.shape[-1] != width:
        raise StepError("it reads the hidden layer of the policy that it was fitted on; fit it again for this one")
    return features


def principal_components(standard: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest variances of centred [steps, features], in rising order, and their axes as columns."""
    # In single precision, LAPACK may give NaN where few states recur.
    exact = standard.double()
    variances, axes = torch.linalg.eigh(exact.T @ exact / len(exact))
    return variances[-count:].float(), axes[:, -count:].float()


def gathered(data: Dataset, columns_of: Callable[[Window], Tensor], count: int) -> Tensor:
    """The rows of at most `count` steps, spread evenly over the data."""
    stride = -(-len(data) // count)
    return torch.cat([columns_of(window)[-window.rows.start % stride :: stride].clone() for window in data.windows()])
