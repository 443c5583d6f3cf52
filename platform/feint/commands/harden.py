"""`feint harden`: a policy as trainable weights, and the card that is made of them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from torch import Tensor

from feint.attacks.learned import attacker_of
from feint.base.attempts import writing_to
from feint.base.digests import digest, digest_files
from feint.base.errors import InputError, located
from feint.base.temporary import remove
from feint.commands.harden_folder import ONNX, POLICY, HardenFolder
from feint.commands.run import Job
from feint.hardening import Finetuned, Finetuning, Worst, finetune
from feint.hardening.opponents import Standing
from feint.learning.fitted import Fitted
from feint.results.formatting import number
from feint.results.records import CellRecord
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.stepper import units_of
from feint.suite.grid.cells import Cell
from feint.suite.grid.subjects import loaded_subject
from feint.victims import card, load_policy
from feint.victims.graph.export import traced_card
from feint.victims.graph.module import GraphPolicy
from feint.victims.graph.schema import GraphCard
from feint.victims.onnx_export import as_onnx
from feint.victims.policy import Policy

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
    folder: HardenFolder

    @classmethod
    def prepare(cls, search: Job, settings: Finetuning, folder: HardenFolder) -> "HardenJob":
        folder.check_outside(_files_read(search))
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
        # The episodes stand for files that the environment opens as it plays, which are in no settings.
        search = [
            [row.cell, row.settings, [(episode["trajectory"], episode["return"]) for episode in row.episodes]]
            for row in self.search.folder.cells()
        ]
        return {
            "hardened_against": cell.threat.model_dump(mode="json"),
            "settings": self.settings.model_dump(mode="json"),
            "search": digest(search),
        }

    @property
    def trained_against(self) -> CellRecord:
        """One of the search's cells under the threat of the fine-tuning."""
        records = zip(self.search.cells, self.search.folder.cells(), strict=True)
        return next(record for cell, record in records if cell is self.cells[0])

    def reused(self) -> Finetuned | None:
        """If an earlier call has left the very policy that this one would make. It is then in the draft."""
        draft, published = self.folder.draft / POLICY, self.folder.path / POLICY
        if found := self._recorded_in(draft):
            return found
        remove(draft)
        if found := self._recorded_in(published):
            with writing_to(self.folder.path):
                shutil.copytree(published, draft, dirs_exist_ok=True)
        return found

    def _recorded_in(self, folder: Path) -> Finetuned | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            source = json.loads((folder / card.CARD).read_bytes())["source"]
            expected = self._origin | {"weights": digest_files([folder / card.WEIGHTS])}
            if all(source[key] == value for key, value in expected.items()):
                return Finetuned(*(Worst(**source["worst_found"][name]) for name in Finetuned._fields))
        return None

    def finetune(self, log: Console) -> Finetuned:
        """Writes the policy into the draft, unless no round has beaten the original."""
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
            clean, attacked = (number(outcome.metric) for outcome in (standing.clean, standing.attacked))
            log.print(f"{name}: {clean} clean, {attacked} under attack")

        attackers = self._found(arena)
        found = finetune(self.settings, arena, student, attackers, tell, restorable=cell.victim.can_be_copied)
        if found.hardened:
            self._write({"original": found.original._asdict(), "hardened": found.hardened._asdict()})
        return found

    def write_onnx(self) -> list[str]:
        """Of the card in the draft. Returns why there is none, if so."""
        file = self.folder.draft / ONNX
        remove(file)
        policy, _ = load_policy(str(self.folder.draft / POLICY), self.policy.recipe)
        try:
            content = as_onnx(policy)
        except InputError as error:
            return [f"{ONNX} was not written: {error}."]
        with writing_to(self.folder.path):
            file.write_bytes(content)
        return []

    def _found(self, arena: Arena) -> list[Attacker]:
        fitted = {row.attack: row.fitted for row in self.search.folder.rows() if row.fitted}
        folders = {name: Fitted(self.search.folder.path / place) for name, place in fitted.items()}
        return [attacker_of(cell.attack, folders.get(cell.attack.name), arena) for cell in self.cells]

    def _write(self, worst_found: dict[str, Any]) -> None:
        """The student's weights are the card's own tensors. Its critic, if any, is as it was."""
        folder = self.folder.draft / POLICY
        with writing_to(self.folder.path):
            folder.mkdir()
            card.write_weights(folder, self.tensors)
            source = self._origin | {"weights": digest_files([folder / card.WEIGHTS]), "worst_found": worst_found}
            changed = {"description": f"{self.card.description}, hardened", "reference": None, "source": source}
            card.write_description(folder, self.card.model_copy(update=changed))


def _files_read(search: Job) -> Iterator[Path]:
    """By its policies, their code and their environments."""
    for subject in (subject for role in search.subjects for subject in role.values()):
        yield from subject.files
        of_policy = getattr(subject.origin, "fingerprint", None)
        of_environment = subject.environment.fingerprint if subject.environment else None
        for fingerprint in filter(None, (of_policy, of_environment)):
            yield from (source.path for source in fingerprint.sources if source.certain and source.path.is_file())


def _trained_against(cells: list[Cell]) -> list[Cell]:
    """Those of the first threat that adds an error to the observation, at its largest ε."""
    usable = [(cell, cell.threat) for cell in cells if cell.threat and cell.threat.traits.differentiable]
    usable = [(cell, threat) for cell, threat in usable if threat.eps > 0 and not cell.target]
    if not usable:
        raise InputError("harden trains against errors in the observation; give such a threat, with an ε above 0")
    rules = usable[0][1].model_dump(exclude={"eps"})
    alike = [(cell, threat) for cell, threat in usable if threat.model_dump(exclude={"eps"}) == rules]
    largest = max(threat.eps for _, threat in alike)
    return [cell for cell, threat in alike if threat.eps == largest]
