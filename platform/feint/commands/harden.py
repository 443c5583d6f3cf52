"""`feint harden`: a policy as trainable weights, and the folder that receives the result."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from torch import Tensor

from feint.attacks.learned import attacker_of
from feint.base.digests import digest
from feint.base.errors import InputError, located
from feint.commands.run import Job
from feint.finetuning import Finetuning, finetune
from feint.finetuning.opponents import Standing
from feint.learning.fitted import Fitted
from feint.reporting.formatting import number
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.stepper import units_of
from feint.suite.grid.cells import Cell
from feint.suite.grid.subjects import loaded_subject
from feint.victims import card
from feint.victims.export import traced_card
from feint.victims.graph import GraphPolicy
from feint.victims.graph_schema import GraphCard
from feint.victims.onnx_export import write_onnx
from feint.victims.policy import Policy

SEARCH, BEFORE, AFTER, POLICY, ONNX, SUMMARY = "search", "before", "after", "policy", "policy.onnx", "summary.txt"
SEARCHED = ("fgsm", "offset")


@dataclass(frozen=True)
class HardenJob:
    """Its input has all been checked. Making one writes nothing."""

    search: Job
    """The audit whose attacks the policy first trains against."""
    cells: list[Cell]
    """That audit's, under the threat that it trains against."""
    policy: Policy
    card: GraphCard
    tensors: dict[str, Tensor]
    settings: Finetuning
    folder: Path

    @classmethod
    def prepare(cls, search: Job, settings: Finetuning, folder: Path) -> "HardenJob":
        own = {SEARCH, BEFORE, AFTER, POLICY, ONNX, SUMMARY}
        found = {path.name for path in folder.glob("[!.]*")}
        if folder.is_file() or found - own or (found and SEARCH not in found):
            raise InputError(f"--out: {folder} holds other things; choose a new or empty folder")
        [(name, source)] = search.suite.victims.items()
        subject, policy = loaded_subject(search.suite, name, source)
        cells = _trained_against(search.cells)
        with located(name):
            if "gradients" not in subject.traits.offers:
                cause = f" ({subject.traits.no_gradient})" if subject.traits.no_gradient else ""
                raise InputError(f"it has no gradient{cause}, so it cannot be fine-tuned; give its network itself")
            if why := cells[-1].why_not_applicable():
                raise InputError(why)
            policy.action_mode = subject.action_mode
            traced, tensors = traced_card(policy)
            if next(GraphPolicy(traced, tensors).parameters(), None) is None:
                raise InputError("it has no layer with weights, so there is nothing to fine-tune; give a network")
        return cls(search, cells, policy, traced, tensors, settings, folder)

    @property
    def environment(self) -> dict[str, Any]:
        """As a suite writes it. A card does not run an environment's code unless it is told to."""
        recipe = self.policy.recipe
        return recipe.model_dump(mode="json", exclude_none=True) | {"id": recipe.id}

    @property
    def _origin(self) -> dict[str, Any]:
        """All that the fine-tuned weights depend on."""
        cell = self.cells[0]
        assert cell.threat is not None
        search = [[row.cell, row.settings] for row in self.search.folder.rows()]
        return {
            "hardened_against": cell.threat.model_dump(mode="json"),
            "settings": self.settings.model_dump(mode="json"),
            "search": digest(search),
        }

    def is_done(self) -> bool:
        """Whether an earlier call has left the very policy that this one would make."""
        try:
            return json.loads((self.folder / POLICY / card.CARD).read_bytes()).get("source") == self._origin
        except (OSError, ValueError):
            return False

    def finetune(self, log: Console) -> bool:
        """Writes the policy, unless no round has beaten the original."""
        torch.set_num_threads(1)
        cell = self.cells[0]
        assert cell.threat is not None
        arena = Arena(
            [self.policy],
            self.policy.recipe,
            cell.threat.model_copy(update={"access": "white_box"}),
            cell.victim.action_mode,
            self.search.suite.max_steps,
            units_of(self.policy),
            metric=cell.metric,
        )
        student = GraphPolicy(self.card, self.tensors).eval().requires_grad_(False)
        student.recipe = self.policy.recipe

        def tell(name: str, standing: Standing) -> None:
            clean, attacked = (number(outcome.metric) for outcome in standing)
            log.print(f"{name}: {clean} clean, {attacked} under attack")

        if not finetune(self.settings, arena, student, self._found(arena), tell, restorable=cell.victim.can_be_copied):
            return False
        self._write(student, log)
        return True

    def _found(self, arena: Arena) -> list[Attacker]:
        fitted = {row.attack: row.fitted for row in self.search.folder.rows() if row.fitted}
        folders = {name: Fitted(self.search.folder.path / place) for name, place in fitted.items()}
        return [attacker_of(cell.attack, folders.get(cell.attack.name), arena) for cell in self.cells]

    def _write(self, student: Policy, log: Console) -> None:
        """The student's weights are the card's own tensors. Its critic, if any, is as it was."""
        changed = {"description": f"{self.card.description}, hardened", "reference": None, "source": self._origin}
        (self.folder / POLICY).mkdir(exist_ok=True)
        (self.folder / ONNX).unlink(missing_ok=True)
        card.write_card(self.folder / POLICY, self.card.model_copy(update=changed), self.tensors)
        try:
            write_onnx(student, self.folder / ONNX)
        except InputError as error:
            log.print(f"warning: {ONNX} was not written: {error}", markup=False, soft_wrap=True)


def _trained_against(cells: list[Cell]) -> list[Cell]:
    """Those of the first threat that adds an error to the observation, at its largest ε."""
    usable = [(cell, cell.threat) for cell in cells if cell.threat and cell.threat.channel == "observation"]
    usable = [(cell, threat) for cell, threat in usable if threat.eps > 0 and not cell.target]
    if not usable:
        raise InputError("harden trains against errors in the observation; give such a threat, with an ε above 0")
    rules = usable[0][1].model_dump(exclude={"eps"})
    alike = [(cell, threat) for cell, threat in usable if threat.model_dump(exclude={"eps"}) == rules]
    largest = max(threat.eps for _, threat in alike)
    return [cell for cell, threat in alike if threat.eps == largest]
