"""The recorder that notices observations outside the Box that their environment declares."""

from collections.abc import Sequence

import gymnasium
import numpy as np

from feint.base.trees import leaves
from feint.rollout.stepper import Transition
from feint.simulators.spaces import is_image, margin, space_tree


class OutOfBounds:
    def __init__(self, seeds: Sequence[int], observations: gymnasium.Space) -> None:
        self._limits = {
            path: (box.low - margin(box.low), box.high + margin(box.high))
            for path, box in leaves(space_tree(observations)).items()
            if isinstance(box, gymnasium.spaces.Box) and not is_image(box) and np.isfinite([box.low, box.high]).any()
        }
        self._steps = np.zeros(len(seeds), int)

    def record(self, transition: Transition, attack_seconds: float) -> None:
        found = leaves(transition.clean)
        strayed = np.zeros(len(transition.episodes), bool)
        for path, (low, high) in self._limits.items():
            values = found[path].numpy(force=True)
            strayed |= ((values < low) | (values > high)).reshape(len(strayed), -1).any(1)
        self._steps[transition.episodes] += strayed

    def rows(self) -> list[dict[str, int]]:
        return [{"steps_outside": int(steps)} if steps else {} for steps in self._steps]
