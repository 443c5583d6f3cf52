"""`feint.harden`: audit a policy, fine-tune it, and audit it afresh."""

from collections.abc import Callable, Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from feint import api
from feint.base.attempts import policy_name
from feint.base.errors import StepError
from feint.base.seeds import MAX_EPISODES, MAX_SEED
from feint.commands.harden import AFTER, BEFORE, POLICY, SEARCH, SEARCHED, SUMMARY, HardenJob
from feint.commands.run import Job
from feint.finetuning import Finetuning
from feint.reporting.comparison import comparison, gains
from feint.reporting.console_tables import print_table
from feint.reporting.folder import RunFolder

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
    nothing better, there is only the first.
    """
    import pandas as pd

    folder = Path(out).expanduser()
    settings = Finetuning.parse({"seed": seed} | ({} if steps is None else {"steps": steps}))
    source = {"load": policy, "env": env, "output": output, "args": args or {}}
    optional = {"episodes": episodes, "max_steps": max_steps, "metric": metric}
    common: dict[str, Any] = {key: value for key, value in optional.items() if value is not None}
    common["threats"] = api.threats_for(policy, threat, {"norm": norm, "eps": eps})
    name = f"harden-{policy_name(policy)}"
    search = common | {"name": name, "victims": {"original": source}, "attacks": list(SEARCHED), "seed": seed}
    auto = {"auto": {} if effort is None else {"effort": effort}}
    before = search | {"attacks": ["random", auto], "seed": (seed + MAX_EPISODES) % MAX_SEED}
    Job.prepare(before, overrides or {}, folder / BEFORE, None)
    shared = {key: value for key, value in (overrides or {}).items() if not key.startswith("attacks")}
    job = HardenJob.prepare(Job.prepare(search, shared, folder / SEARCH, None), settings, folder)
    log = Console(stderr=True, quiet=quiet, highlight=False, markup=False, soft_wrap=True)

    def audited(suite: dict[str, Any], place: str, changes: Mapping[str, Any] | None) -> "pd.DataFrame":
        results = api.run(suite, out=folder / place, workers=workers, overrides=changes, quiet=quiet)
        if (results["status"] == "failed").any():
            raise StepError(f"a cell failed, and {folder / place / 'report.html'} says why; mend it, and run again")
        return results

    log.print("Searching for attacks on the original.")
    audited(search, SEARCH, shared)
    improved = job.is_done() or job.finetune(log)
    log.print("Auditing the original, on new seeds.")
    results = [audited(before, BEFORE, overrides)]
    summary = "Nothing was gained: no round of fine-tuning beat the original, so no policy was written.\n"
    if improved:
        log.print("Auditing the hardened policy, with new attacks.")
        hardened = {"hardened": {"load": str(folder / POLICY), "env": job.environment}}
        of_any_victim = {key: value for key, value in (overrides or {}).items() if not key.startswith("victims")}
        results.append(audited(before | {"victims": hardened}, AFTER, of_any_victim))
        summary = _summary(folder)
    (folder / SUMMARY).write_text(summary, encoding="utf-8")
    if not quiet:
        print(summary, end="")
    return pd.concat(results, ignore_index=True)


def _summary(folder: Path) -> str:
    before, after = RunFolder(folder / BEFORE).rows(), RunFolder(folder / AFTER).rows()
    text = StringIO()
    console = Console(file=text, highlight=False, markup=False, emoji=False, soft_wrap=True, width=120)
    console.print(f"\nA is the original, and B is the hardened policy in {folder / POLICY}.")
    for table in comparison(before, after):
        print_table(table, console)
    console.print("", *gains(before, after), sep="\n")
    return text.getvalue()
