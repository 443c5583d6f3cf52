"""The step that fine-tunes a policy against attacks."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from safetensors.torch import load as load_tensors

from feint.attacks import NamedAttack
from feint.attacks.learned import attacker_of
from feint.base.devices import to_device
from feint.hardening.finetuning import Finetuning, finetune
from feint.learning.fitted import Fitted
from feint.suite.steps.arena import ArenaStep
from feint.suite.steps.base import Artifact, Context
from feint.usercode.named import stated
from feint.victims.card import write_card
from feint.victims.graph.module import GraphPolicy
from feint.victims.graph.schema import GraphCard


@dataclass(frozen=True)
class Finetune(ArenaStep):
    """Its files are the hardened policy as a card. It has none if no round beat the original."""

    kind: ClassVar[str] = "train"
    resumes: ClassVar[bool] = True
    settings: Finetuning
    found: tuple[tuple[NamedAttack, Artifact | None], ...]
    """The attacks that it first trains against, fitted if they learn."""
    restorable: bool
    card: GraphCard = field(repr=False)
    """Of the arena's policy, whose digest stands for it in the key."""
    weights: bytes = field(repr=False)
    """That card's, as safetensors."""

    def identity(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.settings.version,
            "software": self.software,
            "settings": stated(self.settings),
            **self.arena_spec.identity(),
            "found": [[attack.identity(), fitted and fitted.digest] for attack, fitted in self.found],
            "restorable": self.restorable,
        }

    def estimate(self) -> tuple[float, int]:
        return 10 + self.settings.steps * (2e-2 if self.on_pixels else 1e-3), len(self.weights)

    def run(self, context: Context) -> dict[str, Any]:
        # The episodes of a policy that is still changing are no evidence against the original.
        arena = replace(self.arena_spec.open(context), worst=None, practises=False)
        found = [attacker_of(attack, fitted and Fitted(context.fetch(fitted)), arena) for attack, fitted in self.found]
        # The student's weights are these very tensors. Its critic, if any, stays as it was.
        tensors = {name: to_device(tensor) for name, tensor in load_tensors(self.weights).items()}
        student = GraphPolicy(self.card, tensors).eval().requires_grad_(False)
        student.recipe = arena.recipe
        finetuned = finetune(self.settings, arena, student, found, context, restorable=self.restorable)
        if finetuned.hardened:
            source = {"hardened_against": stated(arena.threat), "settings": stated(self.settings)}
            changed = {"description": f"{self.card.description}, hardened", "reference": None, "source": source}
            write_card(context.folder, self.card.model_copy(update=changed), tensors)
        return {"finetuned": finetuned, "curves": context.curves}
