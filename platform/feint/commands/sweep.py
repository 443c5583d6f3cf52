"""`feint sweep`: the trials on selection seeds, then the winner on test seeds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from feint.base.errors import located
from feint.commands.run import Job
from feint.results.attempts import out_folder, sweep_name
from feint.results.render.terminal import trial_line
from feint.results.sweep_folder import SweepFolder, Winner
from feint.results.trials import ranked
from feint.runtime.cluster import Cluster
from feint.runtime.connection import prepare_environment
from feint.runtime.pool import DryRun, Pool
from feint.runtime.progress import TrialProgress
from feint.runtime.store import Store
from feint.suite.drivers.cell import SuiteDriver
from feint.suite.grid.cells import cells_of
from feint.suite.grid.trying import begin_afresh
from feint.suite.schema.files import INCLUDED, read_mapping, yaml_text
from feint.tuning.files import build_sweep, find_sweep
from feint.tuning.study import Study
from feint.tuning.trial import Trial
from feint.usercode.identity import places_of
from feint.usercode.identity.footprint import Footprint
from feint.usercode.named import without_objects


class SweepJob:
    """Making one checks all input, and writes nothing."""

    def __init__(
        self,
        source: str | Path | Mapping[str, Any],
        preset: str | None,
        overrides: Mapping[str, Any],
        out: str | Path | None,
        store: str | Path | None,
        address: str | None = None,
    ) -> None:
        prepare_environment(address)
        begin_afresh()
        file = None if isinstance(source, Mapping) else find_sweep(source)
        with located(file or "sweep"):
            written = {"name": file.stem, **read_mapping(file)} if file else {"name": "sweep", **source}  # type: ignore[dict-item]
            self.study = Study(build_sweep(written, preset, overrides), file.parent if file else Path.cwd())
        self.folder = SweepFolder(out_folder(out, sweep_name(self.study.sweep.name, preset)))
        self.store = Store(str(store or self.folder.path / "store"))
        self.suite = self.study.suite(self.study.first)

    async def run(self, cluster: Cluster, log: Console, fresh: bool = False) -> Pool:
        from feint.runtime.tuner import Search

        study, fingerprint = self.study, self.study.fingerprint()
        keys = list(study.dimensions)

        def changed(trial: Trial) -> None:
            self.folder.save(fingerprint, keys, search.trials, None, self._footprint_with(pool))
            if trial.status != "running":
                progress.trial_ended(trial.number, trial_line(trial))

        dry_run = DryRun(self.store, fresh)
        await SuiteDriver(self.suite, dry_run).run(study.cells(study.first))
        places = places_of(own for step in (dry_run.stored | dry_run.missing).values() for own in step.fingerprints())
        resumes = not fresh and self.folder.footprint().holds(places)
        earlier = self.folder.trials(fingerprint)[: study.size] if resumes else []
        self._footprint = self.folder.footprint() if earlier else Footprint((), {})
        cluster.start(dry_run.missing.values())
        log.print(cluster.describe())
        with TrialProgress(study.size, log) as progress:
            pool = Pool(self.store, cluster, progress, lambda *news: search.watch(*news), fresh)
            search = Search(study, pool, earlier, changed)
            await search.run(cluster.trials_at_once)
            best = ranked(search.trials)[:1]
            winner = await self._test(best[0], pool, fresh) if best else None
            self.folder.save(fingerprint, keys, search.trials, winner, self._footprint_with(pool))
        return pool

    def _footprint_with(self, pool: Pool) -> Footprint:
        """The trials are kept only while the files that their steps have read stay the same."""
        while pool.obtained:
            step = pool.obtained.pop()
            if step.fingerprints() and (footprint := self.store.footprint(step)):
                self._footprint = self._footprint.joined(footprint)
        return self._footprint

    async def _test(self, winner: Trial, pool: Pool, fresh: bool) -> Winner:
        """An ordinary run of the first repeat's attack, whichever repeat did best."""
        suite = self.study.suite(winner.point)
        subjects = self.study.subjects(suite)
        job = Job(suite, subjects, cells_of(suite, subjects), self.folder.best, self.store)
        job.folder.claim(suite.name)
        outcomes = await job.driver(pool, fresh).run(job.cells)
        job.save(outcomes)
        attacked = [outcome for outcome in outcomes if outcome.cell.threat and outcome.status != "not_applicable"]
        whole = all(outcome.status == "ok" for outcome in attacked)
        written = without_objects(self.study.written(winner.point))
        swept = {key.partition(".")[0] for key in winner.point}
        if winner.tunes == "attack":
            swept = set(INCLUDED) & {"attacks", *swept}
        return {
            "trial": winner.number,
            "yaml": yaml_text({key: written[key] for key in sorted(swept & written.keys())}),
            "test_return": suite.metric.mean(row for outcome in attacked for row in outcome.episodes)
            if whole
            else None,
        }
