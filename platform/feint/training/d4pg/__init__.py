"""D4PG (Barth-Maron et al., 2018)."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar

from gymnasium import spaces
from pydantic import AfterValidator

from feint.base.settings import NonNegative, Number
from feint.training.base import Bounded
from feint.training.d4pg.networks import D4PGPolicy
from feint.training.dqn import Categorical


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("give the lower end first, as in [0, 100]")
    return ends


class D4PG(Bounded, Categorical):
    """A deterministic actor and a categorical critic, with n-step returns, prioritised replay and parallel runners."""

    offers: ClassVar[Set[str]] = frozenset({"value", "state_value"})
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Box,)
    seconds_per_step: ClassVar[tuple[float, float]] = (3e-3, 6e-2)

    value_range: Annotated[tuple[Number, Number], AfterValidator(_rising)] = (0.0, 100.0)
    """Where the atoms lie. It must cover the discounted return; this suits rewards from 0 to 1."""
    noise: NonNegative = 0.3
    """The deviation of exploring actions, on [−1, 1]."""

    def build(self) -> D4PGPolicy:
        return D4PGPolicy(self.blueprint(), self.atoms, self.value_range)

    def rllib_config(self) -> Any:
        from feint.training.d4pg.module import D4PGModule

        return self.categorical(D4PGModule)
