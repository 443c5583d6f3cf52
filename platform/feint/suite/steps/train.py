"""The step that trains a policy."""

from dataclasses import dataclass
from typing import Any, ClassVar

from feint.base.devices import on_host
from feint.base.identity.plug_ins import code_of
from feint.suite.steps.base import Context, Step
from feint.training.base import Training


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
        pixels = self.training.pixels
        per_step = self.training.seconds_per_step[pixels] * (3 if self.training.hardening else 1)
        return 15 + self.training.steps * per_step, 14_000_000 if pixels else 100_000

    def run(self, context: Context) -> dict[str, Any]:
        from feint.training.trainer import train

        # A library moves its learner to the GPU by itself.
        with on_host():
            return train(self.training, context.folder, context, gpu=context.device == "cuda")
