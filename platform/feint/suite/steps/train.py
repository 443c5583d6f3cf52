"""The step that trains a policy."""

from dataclasses import dataclass
from typing import Any, ClassVar

from feint.base.devices import on_host
from feint.suite.steps.base import Context, Step
from feint.training.base import Training
from feint.usercode.identity.plug_ins import code_of


@dataclass(frozen=True)
class Train(Step):
    kind: ClassVar[str] = "train"
    resumes: ClassVar[bool] = True
    training: Training
    start: str | None = None
    """The digest of the policy that it starts from, which stands for that policy's path."""

    @property
    def on_pixels(self) -> bool:
        return self.training.pixels

    @property
    def cpus(self) -> int:
        return self.threads + self.training.runners

    def identity(self) -> dict[str, Any]:
        settings = self.training.model_dump(mode="json") | ({"start": self.start} if self.start else {})
        return {"version": self.training.version, "software": self.software, **settings, **code_of(self.training)}

    def estimate(self) -> tuple[float, int]:
        return self.seconds(1), 14_000_000 if self.training.pixels else 100_000

    def seconds(self, share: float) -> float:
        """On one slow core, roughly, if it stops after this share of its steps."""
        per_step = self.training.seconds_per_step[self.training.pixels] * (3 if self.training.hardening else 1)
        return 5 + share * self.training.steps * per_step

    def run(self, context: Context) -> dict[str, Any]:
        from feint.training.trainer import train

        # A library moves its learner to the GPU by itself.
        with on_host():
            return train(self.training, context.folder, context, gpu=context.device == "cuda")
