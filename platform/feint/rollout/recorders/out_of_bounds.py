"""The recorder that notices observations outside the Box that their environment declares."""

from collections.abc import Sequence

import gymnasium
import numpy as np
import torch

from feint.base.devices import known_to_hold
from feint.base.trees import leaves
from feint.rollout.stepper import Transition
from feint.simulators.spaces import is_image, margin, space_tree


class OutOfBounds:
    def __init__(self, seeds: Sequence[int], observations: gymnasium.Space) -> None:
        self._limits = {
            path: (torch.as_tensor(box.low - margin(box.low)), torch.as_tensor(box.high + margin(box.high)))
            for path, box in leaves(space_tree(observations)).items()
            if isinstance(box, gymnasium.spaces.Box) and not is_image(box) and np.isfinite([box.low, box.high]).any()
        }
        self._steps = torch.zeros(len(seeds), dtype=torch.long)

    def record(self, transition: Transition, attack_seconds: float) -> None:
        found = leaves(transition.clean)
        rows = len(transition.episodes)
        beyond = [(found[path] < low) | (found[path] > high) for path, (low, high) in self._limits.items()]
        if beyond and not known_to_hold(~(strayed := torch.cat([part.reshape(rows, -1) for part in beyond], 1))):
            self._steps[transition.places] += strayed.any(1)

    def rows(self) -> list[dict[str, int]]:
        return [{"steps_outside": steps} if steps else {} for steps in self._steps.tolist()]
