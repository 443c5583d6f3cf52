"""`feint replay`: the film or the export of one episode, and the film that a report opens with."""

import shutil
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from feint.base.errors import InputError, brief
from feint.base.temporary import temporary_folder
from feint.commands.episode import Replay
from feint.commands.run import Job
from feint.results.counterexamples import Exhibit, smallest
from feint.results.formatting import joined
from feint.results.replay import attack_file
from feint.results.replay.attack_file import AttackFile
from feint.results.replay.solo import Solo, alone
from feint.results.replay.video import CODECS, Pace
from feint.runtime.in_process import as_in_a_new_process
from feint.suite.drivers.cell import Outcome

_MOST_SECONDS = 60
"""By the estimate of its step, to play a counterexample again for the report."""
_PAGE_SECONDS, _PAGE_FRAMES = 5, 17
"""The film in the report has so many seconds before the end, and at most so many frames in each."""


def replay(
    run: Path, wanted: Mapping[str, Any], seed: int | None, out: Path | None, store: str | None, fps: float | None
) -> str:
    """Returns what to tell the user. Without `fps`, the film runs at the task's own speed."""
    if out and (out.suffix.lower() not in CODECS or not out.parent.is_dir() or out.is_dir()):
        raise InputError(f"--out: give a file that ends in {' or '.join(CODECS)}, in a folder that exists")
    again = Replay.of(run, wanted, seed, store)
    out = out or run / f"replay-{again.row.cell}-{again.episode['seed']}.mp4"
    with temporary_folder() as folder:
        draft = folder / f"film{out.suffix.lower()}"
        why = again.film(draft, Pace(fps) if fps else Pace.of_the_task(again.step_seconds))
        try:
            shutil.copyfile(draft, out)
        except OSError as error:
            raise InputError(f"--out: cannot write {out} ({error.strerror}); choose another") from None
    notice = why and f"The observation is shown in place of the environment, since {why}."
    return joined(str(again), again.in_own_runtime(), notice, f"Wrote {out}", by="\n")


def exhibit(job: Job, outcomes: Sequence[Outcome], log: Callable[[str], None]) -> None:
    """Films the smallest counterexample of a run that has just been saved. No result depends on that."""
    rows, kept = job.folder.rows(), job.folder.exhibit()
    found = smallest(rows)
    if found and kept and kept.digest == found.digest:
        return
    job.folder.keep_exhibit(None)
    if found is None:
        return
    try:
        again = Replay.of_counterexample(job, outcomes[rows.index(found.row)].counterexamples, found)
        # Opening a batched simulator may take minutes.
        if again.shard.estimate()[0] > _MOST_SECONDS or again.shard.batching.is_batched:
            return
        with as_in_a_new_process(), temporary_folder() as folder:
            pace = Pace.of_the_task(again.step_seconds, _PAGE_FRAMES)
            first = again.episode["length"] - round(_PAGE_SECONDS * pace.steps_a_second)
            draws = again.victim.pixels or not again.why_it_cannot_draw
            film = folder / "film.webm" if draws else None
            if film:
                again.film(film, pace._replace(first=first))
            else:
                again.tape()
            shown = Exhibit(
                found.digest, again.step_seconds, again.in_own_runtime(), max(first, 0) / pace.steps_a_second
            )
            job.folder.keep_exhibit(shown._replace(film=film))
    except Exception as error:
        log(f"notice: counterexample {found.number} was not filmed ({brief(error)})")


def export(run: Path, wanted: Mapping[str, Any], seed: int | None, folder: Path, store: str | None) -> str:
    """Returns what to tell the user."""
    # It imports MuJoCo, which most films do without.
    from feint.results.replay.mujoco_file import Logged

    attack_file.check_free(folder)
    again = Replay.of(run, wanted, seed, store)
    shard, episode = again.shard, again.episode
    if shard.threat is None:
        raise InputError("--export: no attack was played in that cell; choose another with --attack")
    if shard.threat.traits.changes_environments and shard.batching.is_batched:
        raise InputError("--export cannot write the pushes or parameters of a batched simulator; replay it without")
    file = again.recorded(lambda _: AttackFile(again.place, *again.shard.arena_and_attacker(again.worker)))
    content = {"about": again.about, "env": again.row.env} | {key: episode[key] for key in ("seed", "return", "length")}
    arrays, said = again.taped.arrays(), []
    with temporary_folder() as draft:
        if again.taped.moves and not shard.batching.is_batched:
            with again.worker.prepared(shard):
                solo = Solo(shard.recipe, Logged)
                deque(alone(again.stepper(solo), episode["seed"], again.taped.moves), 0)
            content |= solo.changes
            if isinstance(logged := solo.env, Logged) and logged.has_log:
                arrays |= logged.arrays()
                logged.save_model(str(draft / attack_file.MODEL))
                said.append(logged.in_words())
        elif shard.threat.traits.changes_environments:
            raise InputError("--export: the episode has too many numbers to keep; audit a shorter one")
        attack_file.write(draft, content | file.content(), arrays)
        checked = again.in_own_runtime(draft / attack_file.ERRORS)
        names = sorted(each.name for each in draft.glob("[!.]*"))
        try:
            (folder / attack_file.MODEL).unlink(missing_ok=True)
            folder.mkdir(parents=True, exist_ok=True)
            for name in names:
                shutil.copyfile(draft / name, folder / name)
        except OSError as error:
            raise InputError(f"--export: cannot write to {folder} ({error.strerror}); choose another") from None
    kind = "a rule that holds for any seed" if file.holds_for_any_seed else "the errors of this episode, step by step"
    return "\n".join([str(again), checked, f"Wrote {', '.join(names)} into {folder}. The attack is {kind}.", *said])
