"""A budget that is a share of the steps. What is not spent is saved, and no episode ever runs ahead of it."""

from typing import NamedTuple

import torch
from torch import Tensor


class Ration(NamedTuple):
    """Each part is [batch, budgets]."""

    steps: Tensor
    spent: Tensor
    run: Tensor
    """For how many steps in a row it has been spent."""

    @classmethod
    def fresh(cls, rows: int, budgets: int) -> "Ration":
        return cls(*torch.zeros(3, rows, budgets, dtype=torch.float64))

    def saved(self, share: float) -> Tensor:
        """The steps in a row, from this one on, that are paid for already."""
        return (share * (self.steps + 1) + 1e-9).floor() - self.spent

    def after(self, spending: Tensor) -> "Ration":
        return Ration(self.steps + 1, self.spent + spending, (self.run + 1) * spending)

    def norm(self) -> Tensor:
        """[batch]: the share that is spent so far, if the last step added to it."""
        return (self.spent / self.steps * (self.run > 0)).amax(1)

    def summary(self, share: float) -> Tensor:
        return torch.cat([self.saved(share), self.run], 1).float()
