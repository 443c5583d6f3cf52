"""`feint.harden`: audit a policy, fine-tune it, and audit it afresh."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from feint import api
from feint.base.attempts import policy_name
from feint.base.errors import StepError
from feint.base.seeds import MAX_EPISODES, MAX_SEED
from feint.commands.harden import SEARCHED, HardenJob
from feint.commands.harden_folder import AFTER, BEFORE, POLICY, SEARCH, HardenFolder
from feint.commands.run import Job
from feint.hardening import Finetuning
from feint.results.folder import RunFolder
from feint.results.render.hardening import Evidence, summary_of, summary_without_gain
from feint.results.rows import Row

if TYPE_CHECKING:
    import pandas as pd


def harden(
    policy: object,
    *,
    out: str | Path,
    threat: str | Path | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    norm: str | None = None,
    eps: float | str | None = None,
    metric: str | Mapping[str, Any] | None = None,
    env: str | Mapping[str, Any] | Callable[..., Any] | None = None,
    output: str | Sequence[str] | None = None,
    args: Mapping[str, Any] | None = None,
    steps: int | None = None,
    effort: str | None = None,
    episodes: int | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> "pd.DataFrame":
    """Fine-tune a policy against a threat for `steps` steps, and write it into `out`. The rest is as for `audit`.

    Returns the results of the last two audits, whose `victim` is `original` or `hardened`. If fine-tuning found
    nothing better, there is only the first. An earlier result in `out` stays until this one is whole.
    """
    with HardenFolder.opened(Path(out).expanduser()) as folder:
        folder.check_outside(Path(given).expanduser() for given in (policy, threat) if isinstance(given, str | Path))
        folder.check_free()
        folder.expect()
        settings = Finetuning.parse({"seed": seed} | ({} if steps is None else {"steps": steps}))
        source = {"load": policy, "env": env, "output": output, "args": args or {}}
        optional = {"episodes": episodes, "max_steps": max_steps, "metric": metric}
        common: dict[str, Any] = {key: value for key, value in optional.items() if value is not None}
        common["threats"] = api.threats_for(policy, threat, {"norm": norm, "eps": eps})
        name = f"harden-{policy_name(policy)}"
        search = common | {"name": name, "victims": {"original": source}, "attacks": list(SEARCHED), "seed": seed}
        auto = {"auto": {} if effort is None else {"effort": effort}}
        before = search | {"attacks": ["random", auto], "seed": (seed + MAX_EPISODES) % MAX_SEED}
        audits = _Audits(folder, overrides or {}, workers, quiet)
        audits.prepare(BEFORE, before)
        job = HardenJob.prepare(audits.prepare(SEARCH, search), settings, folder)
        folder.take()
        return _hardened(job, audits, search, before)


@dataclass(frozen=True)
class _Audits:
    """The three runs of a hardening."""

    folder: HardenFolder
    overrides: Mapping[str, Any]
    workers: int | None
    quiet: bool

    def prepare(self, name: str, suite: dict[str, Any]) -> Job:
        return Job.prepare(suite, self._overrides_of(name), self.folder.draft / name, None)

    def run(self, name: str, suite: dict[str, Any]) -> "pd.DataFrame":
        out = self.folder.run(name)
        results = api.run(suite, out=out, workers=self.workers, overrides=self._overrides_of(name), quiet=self.quiet)
        if (results["status"] == "failed").any():
            raise StepError(f"a cell failed, and {out / 'report.html'} says why; mend it, and run again")
        return results

    def rows(self, name: str) -> list[Row]:
        return RunFolder(self.folder.draft / name).rows()

    def _overrides_of(self, name: str) -> dict[str, Any]:
        """The search has its own attacks, and the last audit its own victim."""
        own = {SEARCH: "attacks", AFTER: "victims"}.get(name, ())
        return {key: value for key, value in self.overrides.items() if not key.startswith(own)}


def _hardened(job: HardenJob, audits: _Audits, search: dict[str, Any], before: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    folder = job.folder
    log = Console(stderr=True, quiet=audits.quiet, highlight=False, markup=False, soft_wrap=True)
    log.print("Searching for attacks on the original.")
    audits.run(SEARCH, search)
    found = job.reused() or job.finetune(log)
    log.print("Auditing the original, on new seeds.")
    results = [audits.run(BEFORE, before)]
    runs = {"its audit": audits.rows(BEFORE), "the first search": audits.rows(SEARCH)}
    original = Evidence(runs, found.original, job.trained_against)
    if found.hardened:
        notes = job.write_onnx()
        log.print("Auditing the hardened policy, with new attacks.")
        victims = {"hardened": {"load": str(folder.draft / POLICY), "env": job.environment}}
        results.append(audits.run(AFTER, before | {"victims": victims}))
        hardened = Evidence({"its audit": audits.rows(AFTER)}, found.hardened, job.trained_against)
        summary = summary_of(original, hardened, folder.path / POLICY, notes)
    else:
        summary = summary_without_gain(original)
    earlier = folder.publish(summary, improved=found.hardened is not None)
    log.print(f"The runs and their reports have moved from {folder.draft} to {folder.path}.")
    if earlier:
        log.print(f"The hardening that was there is now in {earlier}.")
    if not audits.quiet:
        print(summary, end="")
    return pd.concat(results, ignore_index=True)
