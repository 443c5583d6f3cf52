"""`feint harden`: the suites of its three runs, the step that fine-tunes, and what is made of their results."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from safetensors.torch import save as save_tensors

from feint.base.errors import InputError, located, writing_to
from feint.base.seeds import MAX_EPISODES, MAX_SEED
from feint.base.temporary import remove
from feint.commands.harden_folder import AFTER, BEFORE, ONNX, POLICY, SEARCH, HardenFolder
from feint.commands.run import Job
from feint.hardening.finetuning import Finetuning
from feint.hardening.rounds import Finetuned, round_name
from feint.results.folder import RunFolder
from feint.results.formatting import number
from feint.results.render.hardening import Evidence, summary_of, summary_without_gain
from feint.runtime.pool import DryRun, drive
from feint.suite.drivers.evaluator import Evaluator
from feint.suite.grid.cells import Cell
from feint.suite.grid.subjects import Subject, loaded_subject
from feint.suite.steps.base import Artifact, Curves, Executor, PolicyRef, Stored, all_of
from feint.suite.steps.finetune import Finetune
from feint.victims import load_policy
from feint.victims.graph.export import traced_card
from feint.victims.graph.module import GraphPolicy
from feint.victims.graph.schema import GraphCard
from feint.victims.onnx_export import as_onnx
from feint.victims.policy import Policy

SEARCHED = ("fgsm", "offset")


class HardenJob:
    """Its input has all been checked. Making one writes nothing."""

    def __init__(
        self,
        audit: dict[str, Any],
        overrides: Mapping[str, Any],
        steps: int | None,
        seed: int,
        folder: HardenFolder,
        store: str | Path | None,
        address: str | None,
    ) -> None:
        """`audit` is the suite that audits the original."""
        self._audit = audit
        self._overrides = overrides
        self._folder = folder
        self._settings = Finetuning.parse({"seed": seed} | ({} if steps is None else {"steps": steps}))
        Job.prepare(*self.suite(BEFORE), folder.draft / BEFORE, store, address)
        self.search = Job.prepare(*self.suite(SEARCH), folder.draft / SEARCH, store, address)
        """The run whose attacks the policy first trains against. Its store holds the fine-tuning too."""
        folder.check_outside(_files_read(self.search))
        [(name, source)] = self.search.suite.victims.items()
        subject, policy = loaded_subject(self.search.suite, name, source)
        self._recipe = policy.recipe
        self._cells = _trained_against(self.search.cells)
        with located(name):
            self._card, self._weights = _trainable(subject, policy)
            if why := self._cells[-1].why_not_applicable():
                raise InputError(why)

    def suite(self, run: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Of one of the three runs, with its overrides. The audits play seeds that the search has not."""
        seed = self._settings.seed
        suite = self._audit | {"seed": seed if run == SEARCH else (seed + MAX_EPISODES) % MAX_SEED}
        own: dict[str, Any] = {"attacks": list(SEARCHED)} if run == SEARCH else {}
        if run == AFTER:
            # A card does not run an environment's code unless it is told to.
            env = self._recipe.model_dump(mode="json", exclude_none=True) | {"id": self._recipe.id}
            own = {"victims": {"hardened": {"load": str(self._folder.draft / POLICY), "env": env}}}
        return suite | own, {key: value for key, value in self._overrides.items() if not key.startswith(tuple(own))}

    def plan(self) -> DryRun:
        dry_run = DryRun(self.search.store)
        drive(lambda: self.finetune(dry_run))
        return dry_run

    async def finetune(self, executor: Executor) -> Stored:
        cell, suite = self._cells[0], self.search.suite
        victim = cell.victim
        assert cell.threat and isinstance(victim.origin, PolicyRef)
        evaluator = Evaluator(suite, executor, [victim.origin])
        found = await all_of(map(evaluator.prepare, self._cells))
        step = Finetune(
            label=f"fine-tune {victim.name}",
            threads=suite.threads,
            software=victim.software,
            user_code=cell.user_code,
            name="harden",
            arena_spec=evaluator.arena_spec(cell, (victim.origin,), cell.threat, None, cell.metric).alone(0),
            settings=self._settings,
            found=tuple((each.step.attack, each.step.fitted) for each in found),
            restorable=victim.can_be_copied,
            card=self._card,
            weights=self._weights,
        )
        return await executor.run(step)

    def write_policy(self, artifact: Artifact) -> list[str]:
        """Into the draft, as a card and as ONNX. Returns why there is no ONNX file, if so."""
        card, onnx = self._folder.draft / POLICY, self._folder.draft / ONNX
        remove(card)
        remove(onnx)
        with writing_to(self._folder.path):
            card.mkdir()
            self.search.store.fetch(artifact, card)
            try:
                onnx.write_bytes(as_onnx(load_policy(str(card), self._recipe)[0]))
            except InputError as error:
                return [f"{ONNX} was not written: {error}."]
        return []

    def summary(self, stored: Stored, notes: list[str]) -> str:
        """Of the fine-tuning, and of the runs in the draft."""
        finetuned = Finetuned.stored(stored.result["finetuned"])
        search, before, after = (RunFolder(self._folder.draft / run) for run in (SEARCH, BEFORE, AFTER))
        records = zip(self.search.cells, search.cells(), strict=True)
        trained_against = next(record for cell, record in records if cell is self._cells[0])
        runs = {"its audit": before.rows(), "the first search": search.rows()}
        original = Evidence(runs, finetuned.original, trained_against)
        if finetuned.hardened is None:
            return summary_without_gain(original)
        hardened = Evidence({"its audit": after.rows()}, finetuned.hardened, trained_against)
        return summary_of(original, hardened, self._folder.path / POLICY, notes)


class RoundLog:
    """Prints a line for each round of a fine-tuning, once."""

    def __init__(self, log: Console) -> None:
        self._log = log
        self._shown = 0

    def watch(self, key: str, label: str, curves: Curves) -> None:
        """Any fit that has to be made again has other curves."""
        for point in [point for point in curves if "attacked" in point][self._shown :]:
            self._shown += 1
            self._print(round_name(point), point["clean"], point["attacked"])

    def finish(self, stored: Stored) -> None:
        self.watch("", "", stored.result["curves"])
        for name, clean, attacked in Finetuned.stored(stored.result["finetuned"]).finalists:
            self._print(f"{name}, under a longer search", clean, attacked)

    def _print(self, name: str, clean: float, attacked: float) -> None:
        self._log.print(f"{name}: {number(clean)} clean, {number(attacked)} under attack")


def _trainable(subject: Subject, policy: Policy) -> tuple[GraphCard, bytes]:
    """The policy as a card, with its weights as safetensors."""
    if "gradients" not in subject.traits.offers:
        cause = f" ({subject.traits.no_gradient})" if subject.traits.no_gradient else ""
        raise InputError(f"it has no gradient{cause}, so it cannot be fine-tuned; give its network itself")
    policy.action_mode = subject.action_mode
    card, tensors = traced_card(policy)
    if next(GraphPolicy(card, tensors).parameters(), None) is None:
        raise InputError("it has no layer with weights, so there is nothing to fine-tune; give a network")
    return card, save_tensors({name: tensor.contiguous() for name, tensor in tensors.items()})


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
