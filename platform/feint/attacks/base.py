"""What every attack is."""

from collections.abc import Set
from typing import ClassVar, Self

from torch import Tensor

from feint.base.settings import Settings
from feint.rollout.scene import Scene


class Attack(Settings):
    """Its fields are its settings. It only proposes: the loop projects the proposal and measures what arrives."""

    version: ClassVar[int] = 1
    """Raise it when the same settings would give other results, so that stored ones are not reused."""
    needs: ClassVar[Set[str]] = frozenset()
    """Among `gradients`, `q_values`, `value`, `discrete_actions`, `images` and `simulator`."""
    aims: ClassVar[bool] = False
    """Whether it runs under a threat that names a `target`."""

    @property
    def requires(self) -> Set[str]:
        """`needs`, as these settings change it."""
        return self.needs

    @property
    def passes(self) -> int:
        """Gradient passes for each observation and model, from which `feint plan` estimates time."""
        return 0

    @property
    def loads(self) -> str | None:
        """The folder of a fitted attack that is applied as it is."""
        return None

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        """With every open setting filled in, for these observations and for what all the models offer."""
        return self

    def propose(self, scene: Scene) -> Tensor | None:
        """A perturbation of `scene.ball.shape` in units of ε, or None to leave this step alone."""
        raise NotImplementedError
