"""`feint harden`: the suites of its two audits, the fine-tuning between them, and what is made of their results."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from safetensors.torch import load as load_tensors
from safetensors.torch import save as save_tensors

from feint.base.errors import InputError, located, unknown, writing_to
from feint.base.temporary import remove
from feint.base.trees import leaves
from feint.commands.harden_folder import AFTER, ATTACK, BEFORE, EXPORTS, FROM_FINETUNING, ONNX, POLICY, HardenFolder
from feint.commands.run import Job
from feint.hardening.objective import ACTION_CHANGE
from feint.hardening.rounds import Finetuning
from feint.metrics import RETURN, Metric
from feint.results.folder import RunFolder
from feint.results.formatting import number
from feint.results.render.hardening import Summary
from feint.runtime.pool import DryRun, drive
from feint.suite.drivers.cell import Outcome
from feint.suite.drivers.evaluator import Evaluator
from feint.suite.drivers.harden import Finetuned, FinetuningDriver, Trial
from feint.suite.grid.cells import Cell
from feint.suite.grid.subjects import Subject, loaded_subject
from feint.suite.steps.base import Artifact, Executor, PolicyRef
from feint.suite.steps.evaluate import Evaluate
from feint.threat import Threat
from feint.threat.containment import lies_within
from feint.threat.times import Clock
from feint.usercode.named import LABEL
from feint.victims import load_policy, zoo
from feint.victims.card import WEIGHTS
from feint.victims.formats import format_of
from feint.victims.graph.export import trainable_card
from feint.victims.graph.module import GraphPolicy
from feint.victims.graph.schema import GraphCard
from feint.victims.inspection import probes
from feint.victims.onnx_export import as_onnx
from feint.victims.original_format import SUFFIXES, check_in_own_runtime, write_like
from feint.victims.policy import Policy


class HardenJob:
    """Its input has all been checked. Making one writes nothing."""

    def __init__(
        self,
        audit: dict[str, Any],
        overrides: Mapping[str, Any],
        settings: Finetuning,
        folder: HardenFolder,
        store: str | Path | None,
        address: str | None,
    ) -> None:
        """`audit` is the suite that audits the original."""
        self._audit, self._overrides, self._settings, self._folder = audit, overrides, settings, folder
        self.before = Job.prepare(audit, overrides, folder.draft / BEFORE, store, address)
        """The run whose findings the policy first trains against. Its store holds the fine-tuning too."""
        suite = self.before.suite
        folder.check_outside(_files_read(self.before))
        names = [metric.name for metric in (*suite.metrics, RETURN, ACTION_CHANGE)]
        for name in set(settings.trade) - set(names):
            raise unknown("metric to trade", name, names)
        [(name, source)] = suite.victims.items()
        subject, policy = loaded_subject(suite, name, source)
        self._recipe, self._options, self._file = policy.recipe, source.options, _own_file(source.load, policy)
        self._cell = _whole_threat(self.before.cells)
        with located(name):
            assert self._cell.threat
            self._card, self._weights = _trainable(subject, policy, self._cell.threat)
            if why := self._cell.obstacle:
                raise InputError(why)
            if subject.plays_alone:
                raise InputError("training plays several environments at once, and these share their state; mend that")

    def after(self, strongest: Evaluate | None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The suite that audits the hardened policy, and its overrides.

        It plays the fine-tuning's `strongest` attack too, or a gate might pass a policy that is known to fail.
        """
        attacks, found = list(self._audit["attacks"]), self._folder.draft / ATTACK
        remove(found)
        assert self._cell.threat
        # It was found as a white box.
        if strongest and strongest.fitted and self._cell.threat.access == "white_box":
            with writing_to(self._folder.path):
                found.mkdir()
                self.before.store.fetch(strongest.fitted, found)
            attacks.append({strongest.attack.name: {"load": str(found)}, LABEL: FROM_FINETUNING})
        # A card does not run an environment's code unless it is told to.
        env = self._recipe.model_dump(mode="json", exclude_none=True) | {"id": self._recipe.id}
        victims = {"hardened": {"load": str(self._folder.draft / POLICY), "env": env}}
        overrides = {key: value for key, value in self._overrides.items() if not key.startswith("victims")}
        return self._audit | {"victims": victims, "attacks": attacks}, overrides

    def plan(self, audited: Sequence[Outcome]) -> DryRun:
        dry_run = DryRun(self.before.store)
        drive(self.driver(audited, dry_run, Console(quiet=True)).plan)
        return dry_run

    def driver(self, audited: Sequence[Outcome], executor: Executor, log: Console) -> FinetuningDriver:
        def announce(trial: Trial, costs: Iterable[Metric]) -> None:
            clean, (by_chance, *_) = trial.evaluation
            means = (suite.metric.mean(clean), suite.metric.mean(by_chance), trial.evaluation.worst_mean(suite.metric))
            figures = "{} clean, {} by chance, {} at worst".format(*map(number, means))
            lost = ", ".join(f"{metric.name} {number(metric.mean(clean))}" for metric in costs)
            log.print(f"{trial.name}: {figures}{lost and f'; not kept: {lost}'}")

        cell, suite = self._cell, self.before.suite
        suite = suite.model_copy(update={"metric": cell.metric})
        assert cell.threat and isinstance(cell.victim.origin, PolicyRef)
        own = [each for each in audited if each.cell.threat == cell.threat and _seeks_harm(each.cell)]
        white_box = replace(cell, threat=cell.threat.model_copy(update={"access": "white_box"}), substitutes=())
        evaluator = Evaluator(suite, executor, [cell.victim.origin])
        return FinetuningDriver(evaluator, white_box, own, self._settings, (self._card, self._weights), announce)

    def write_policy(self, hardened: PolicyRef) -> list[str]:
        """Into the draft: as a card, in the original's own format, and as ONNX. Returns what to say of the files."""
        assert isinstance(hardened.source, Artifact)
        draft, notes = self._folder.draft, []
        for name in (POLICY, *EXPORTS):
            remove(draft / name)
        with writing_to(self._folder.path):
            (draft / POLICY).mkdir()
            self.before.store.fetch(hardened.source, draft / POLICY)
            card = load_policy(str(draft / POLICY), self._recipe)[0]
            if self._file:
                notes.append(self._write_like(self._file, card))
            try:
                if not (draft / ONNX).exists():
                    (draft / ONNX).write_bytes(as_onnx(card))
            except InputError as error:
                notes.append(f"{ONNX} was not written: {error}.")
        return notes

    def _write_like(self, original: Path, card: Policy) -> str:
        draft = self._folder.draft
        file = draft / f"{POLICY}{SUFFIXES[format_of(original)]}"
        weights = map(load_tensors, (self._weights, (draft / POLICY / WEIGHTS).read_bytes()))
        try:
            runtime = check_in_own_runtime(file, card, self._options, write_like(original, file, *weights))
        except InputError as error:
            remove(file)
            return f"No file has the inputs and outputs of {original.name}: with the new weights, {error}."
        return f"{file.name} is {original.name} with the new weights. Run by {runtime}, it acts as the card does."

    def summary(self, finetuned: Finetuned, notes: list[str]) -> str:
        """Of the fine-tuning, and of the runs in the draft."""
        cell, draft = self._cell, self._folder.draft
        assert cell.threat
        before = RunFolder(draft / BEFORE).rows()
        trained_against = next(row for own, row in zip(self.before.cells, before, strict=True) if own is cell)
        step_seconds = Clock(self._recipe, cell.threat.step_seconds).step_seconds
        summary = Summary(finetuned, trained_against, self.before.suite.requirements, step_seconds)
        if finetuned.hardened is None:
            return summary.without_gain(before)
        return summary.of(before, RunFolder(draft / AFTER).rows(), self._folder.path / POLICY, notes)


def _trainable(subject: Subject, policy: Policy, threat: Threat) -> tuple[GraphCard, bytes]:
    """The policy as a card, with its weights as safetensors."""
    observation = probes(policy.recipe, 2)
    # No gradient leads to a board of whole numbers, although one leads to the weights.
    has_floats = any(leaf.is_floating_point() for leaf in leaves(observation).values())
    if "gradients" not in subject.traits.offers and (has_floats or threat.traits.takes_gradients):
        cause = f" ({subject.traits.no_gradient})" if subject.traits.no_gradient else ""
        raise InputError(f"it has no gradient{cause}, so it cannot be fine-tuned; give its network itself")
    policy.action_mode = subject.action_mode
    card, tensors = trainable_card(policy)
    student = GraphPolicy(card, tensors).requires_grad_(True)
    if not student(observation, student.initial_memory(2)).actions.parameters.requires_grad:
        raise InputError("it has no layer with weights, so there is nothing to fine-tune; give a network")
    return card, save_tensors({name: tensor.contiguous() for name, tensor in tensors.items()})


def _files_read(audit: Job) -> Iterator[Path]:
    """By its policies, their code and their environments."""
    for subject in (subject for role in audit.subjects for subject in role.values()):
        yield from subject.files
        of_policy = getattr(subject.origin, "fingerprint", None)
        of_environment = subject.environment.fingerprint if subject.environment else None
        for fingerprint in filter(None, (of_policy, of_environment)):
            yield from (source.path for source in fingerprint.sources if source.certain and source.path.is_file())


def _own_file(source: object, policy: Policy) -> Path | None:
    """The one that it was loaded from, if feint can write that format."""
    files = [Path(zoo.download(str(source)))] if zoo.claims(source) else () if policy.script else policy.files[:1]
    return next((file for file in files if format_of(file) in SUFFIXES), None)


def _seeks_harm(cell: Cell) -> bool:
    return not (cell.target or cell.defense)


def _whole_threat(cells: list[Cell]) -> Cell:
    """A cell of the first metric, under the threat that holds all the others. The suite has combined them into one."""
    usable = [(cell, cell.threat) for cell in cells if cell.threat and cell.threat.eps > 0 and _seeks_harm(cell)]
    if not usable:
        raise InputError("harden needs a threat with an ε above 0 and no `target`; give one")
    threats = [threat for _, threat in usable]
    return max(usable, key=lambda pair: (len(pair[1].parts), sum(lies_within(own, pair[1]) for own in threats)))[0]
