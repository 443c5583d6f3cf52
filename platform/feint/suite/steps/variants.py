"""What the steps share that play many variants of one evaluation side by side."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from feint.suite.steps.base import Step
from feint.suite.steps.evaluate import Evaluate


@dataclass(frozen=True)
class VariantsStep(Step):
    kind: ClassVar[str] = Evaluate.kind
    version: ClassVar[int] = 1
    origin: Evaluate
    rows: int
    """The most in a batch."""

    @classmethod
    def of(cls, origin: Evaluate, label: str, rows: int, **own: Any) -> Self:
        return cls(label, origin.threads, origin.software, origin, rows, user_code=origin.user_code, **own)

    @property
    def on_pixels(self) -> bool:
        return self.origin.pixels

    @property
    def affinity(self) -> object:
        return self.origin.affinity

    def identity(self) -> dict[str, Any]:
        return self.origin.identity() | {"variants": [type(self).__name__, self.version, self.rows]}
