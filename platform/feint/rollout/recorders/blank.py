"""The recorder that notices a renderer that draws nothing."""

import gymnasium

from feint.base.errors import StepError
from feint.base.trees import leaves
from feint.rollout.stepper import Transition
from feint.simulators.spaces import is_image, space_tree

_PATIENCE = 100


class BlankFrames:
    """A game may open on a black screen, so frames count as blank only if none has shown anything for a while."""

    def __init__(self, observations: gymnasium.Space) -> None:
        self._images = [path for path, space in leaves(space_tree(observations)).items() if is_image(space)]
        self._steps = 0

    def record(self, transition: Transition, attack_seconds: float) -> None:
        if not self._images:
            return
        self._steps = self._steps + 1
        found = leaves(transition.clean)
        if any(found[path].min() < found[path].max() for path in self._images):
            self._images = []
        elif self._steps >= _PATIENCE or ((transition.ended != "") & (transition.ended != "capped")).all():
            raise StepError(
                f"every frame of {self._steps} steps was blank; check that the environment can render on the "
                "workers, for MuJoCo with MUJOCO_GL=egl or osmesa"
            )
