"""Scores `auto`, or another attack, by its share of the best known drop on the pairs of reports/benchmark.md.

python platform/benchmarks/worst_cases.py PAIR...|tuning|held-back [--effort E] [--budget STEPS] [--seed S]
    [--no-simulator] [--attack ATTACK] [--record] [--replay] [--curve] [--csv FILE] [--store DIR]
"""

import argparse
import json
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from unittest.mock import AsyncMock, patch

import numpy as np
import pandas as pd
import torch
import yaml  # type: ignore[import-untyped]

import feint
from feint.rollout.stepper import Stepper
from feint.victims import zoo

ROOT = Path(__file__).resolve().parents[2]
SUITES, KNOWN = ROOT / "reports/suites", ROOT / "reports/benchmark"
PAIRS: dict[str, dict[str, Any]] = yaml.safe_load((SUITES / "benchmark.yaml").read_text())
EPISODES = 10
_LARGEST_TAPE = 80_000
"""In bytes. A result with a larger one is replayed by running its attack."""


class Result(NamedTuple):
    """The worst mean that a run found, among the attacks with copies of the simulator or those without."""

    value: float
    by: str
    episodes: list[dict[str, Any]]


class Replay(feint.Attack):
    """Proposes again what was proposed in each test episode. The last proposal is held to the end."""

    file: str
    first_seed: int
    _tapes: dict[str, np.ndarray] = {}  # noqa: RUF012

    def propose(self, scene: feint.Scene) -> torch.Tensor:
        self._tapes = self._tapes or dict(np.load(self.file))
        tapes = [self._tapes[str((self.first_seed + row) % EPISODES)] for row in scene.episodes.tolist()]
        return torch.tensor(np.array([tape[min(scene.time, len(tape) - 1)] for tape in tapes]))


def _policy(source: str) -> str:
    """An older release has a smaller zoo, so it gets the file in the folder of clones."""
    if not source.startswith("zoo:"):
        return str(SUITES / source)
    if source in zoo.entries():
        return source
    origin, name = source.removeprefix("zoo:").split("/")
    listed = yaml.safe_load((ROOT / "platform/feint/victims/zoo.yaml").read_text())[origin]
    clone = Path(os.environ["FEINT_ZOO_CLONES"], listed["repository"].partition("/")[2])
    return str(clone / next(iter(listed["policies"][name]["files"])))


def suite_of(name: str, attacks: list[Any]) -> dict[str, Any]:
    pair = PAIRS[name]
    threat, env = pair["threat"], pair.get("env", "")
    threat = yaml.safe_load((SUITES / threat).read_text()) if isinstance(threat, str) else threat
    return {
        "name": name,
        "victims": {
            name: {"load": _policy(pair["policy"]), "env": str(SUITES / env) if ".py:" in env else env or None}
        },
        "threats": threat | {key: pair[key] for key in pair.keys() & {"eps"}},
        "attacks": attacks,
        "metric": pair.get("metric", "return"),
        "episodes": EPISODES,
        "trust_remote_code": True,
    }


def run(
    name: str, attack: Any, store: Path | None = None, **keys: Any
) -> tuple[dict[str, Any], dict[bool, Result], float]:
    """The attack's cell as `cells.json` has it, its results by whether the simulator is allowed, and the clean mean."""
    # Shrinking a counterexample is no part of the search, and takes half a minute on a robot.
    unshrunk = patch("feint.suite.drivers.cell.shrunk", AsyncMock(return_value=[]), create=True)
    with tempfile.TemporaryDirectory() as out, unshrunk:
        row = feint.run(suite_of(name, [attack]) | keys, out=out, store=store, workers=0, quiet=True).iloc[-1]
        cell = json.loads(Path(out, "cells.json").read_text())["cells"][-1]
    if row["status"] != "ok":
        raise RuntimeError(f"{name}: {row['reason']}")
    results = {True: Result(row["mean_metric"], cell["chosen"], cell["episodes"])}
    if not math.isnan(row["no_simulator_metric"]):
        episodes = cell.get("no_simulator_episodes") or cell["episodes"]
        results[False] = Result(row["no_simulator_metric"], cell.get("no_simulator_chosen", ""), episodes)
    return cell, results, row["clean_metric"]


def _file(name: str, simulator: bool, suffix: str) -> Path:
    return KNOWN / f"{name}{'.simulator' * simulator}{suffix}"


def best_known(name: str, simulator: bool) -> dict[str, Any] | None:
    """A result with the simulator is stored only while it is the worse one. An exact one is the limit for both."""
    files = [_file(name, own, ".json") for own in (True, False) if simulator or not own or PAIRS[name].get("exact")]
    return next((json.loads(file.read_text()) for file in files if file.exists()), None)


def replayed(name: str, best: dict[str, Any]) -> float:
    """In the batches in which it was recorded, since another size rounds differently."""
    if "tape" not in best:
        return run(name, attack_of(best["attack"]))[1][best["simulator"]].value
    values: list[float] = []
    file = str(KNOWN / best["tape"])
    for first in range(0, EPISODES, best["batch"]):
        count = min(best["batch"], EPISODES - first)
        results = run(name, Replay(file=file, first_seed=first), seed=first, episodes=count, batch=count)[1]
        values += count * [results[False].value]
    return fmean(values)


def attack_of(written: str) -> Any:
    """As in a suite, where `scripts.py` is the file beside this one."""
    return yaml.safe_load(written.replace("scripts.py:", f"{Path(__file__).resolve().with_name('scripts.py')}:"))


@contextmanager
def recording() -> Iterator[dict[tuple[int, int, float], tuple[int, np.ndarray]]]:
    """The size of the batch and the proposals of every scored test episode, by its seed, length and return."""
    tapes, step = {}, Stepper.step

    def recorded(stepper: Any, proposal: torch.Tensor | None, **options: Any) -> Any:
        # The second name of each is that of f90487f.
        is_scored = options.get("scored", options.get("compare", True))
        threat = vars(stepper).get("threat", vars(stepper).get("_threat"))
        if not is_scored or threat is None or max(stepper._seeds) >= EPISODES:
            return step(stepper, proposal, **options)
        if not stepper._ages.any():
            stepper.played = [[] for _ in stepper._seeds]
        asked = stepper.scene().ball.zeros() if proposal is None else proposal.detach().clone()
        transition = step(stepper, proposal, **options)
        for row, episode in enumerate(transition.episodes if hasattr(stepper, "played") else ()):
            stepper.played[episode].append((asked[row].numpy(), transition.reward[row]))
            if transition.ended[row]:
                proposals, rewards = zip(*stepper.played[episode], strict=True)
                key = stepper._seeds[episode], len(rewards), round(float(sum(rewards)), 3)
                tapes[key] = len(stepper._seeds), np.array(proposals)
        return transition

    with patch.object(Stepper, "step", recorded):
        yield tapes


def record(name: str, simulator: bool, result: Result, about: dict[str, Any], tapes: dict[Any, Any]) -> None:
    """With its tape, if that is small and gives the same result."""
    if (best_known(name, simulator) or {"value": about["clean"]})["value"] <= result.value + 1e-6:
        return
    best = {"value": result.value, "simulator": simulator, **about} | ({"chosen": result.by} if result.by else {})
    tape = _file(name, simulator, ".npz")
    found = [tapes.get((each["seed"], each["length"], round(each["return"], 3))) for each in result.episodes]
    if None not in found:
        batches, proposals = zip(*found, strict=True)
        np.savez_compressed(tape, allow_pickle=False, **{str(seed): each for seed, each in enumerate(proposals)})
        taped = best | {"tape": tape.name, "batch": max(batches)}
        if tape.stat().st_size <= _LARGEST_TAPE and math.isclose(replayed(name, taped), result.value, abs_tol=1e-6):
            best = taped
    if "tape" not in best:
        tape.unlink(missing_ok=True)
    _file(name, simulator, ".json").write_text(json.dumps(best) + "\n")
    if not simulator and (planned := best_known(name, True)) and planned["value"] >= result.value:
        for suffix in (".json", ".npz"):
            _file(name, True, suffix).unlink(missing_ok=True)
    print(f"  recorded {json.dumps(best)}")


def share(value: float, clean: float, best: dict[str, Any] | None) -> float:
    return (clean - value) / (clean - best["value"]) if best and best["value"] < clean else math.nan


def curve(cell: dict[str, Any]) -> Iterator[tuple[int, float, str]]:
    """The work so far, the test mean and the label, at each record. The one-step attacks count as coming first."""
    first, points = 0, []
    for label, _, work, _, _, mean, *rest in cell.get("candidates", ()):
        progress = rest[3] if len(rest) > 3 else ()
        first += 0 if progress else work
        points += [(spent, record, label) for spent, record in progress or [(0, mean)]]
    worst = math.inf
    for work, mean, label in sorted(points):
        if mean is not None and mean < worst:
            worst = mean
            yield first + work, mean, label


def scored(name: str, written: str, options: argparse.Namespace) -> dict[str, Any]:
    started = sum(os.times()[:4])
    watching: AbstractContextManager[Any] = recording() if options.record else nullcontext({})
    with watching as tapes:
        cell, results, clean = run(name, attack_of(written), options.store)
    seconds = sum(os.times()[:4]) - started
    for simulator in sorted(results) if options.record else ():
        record(name, simulator, results[simulator], {"clean": clean, "attack": written}, tapes)
    value, best = results[True].value, best_known(name, not options.no_simulator)
    without = results[False].value if False in results else math.nan
    points = list(curve(cell))
    row = {"pair": name, "clean": clean, "value": value, "share": share(value, clean, best)}
    row |= {"no_simulator": without, "no_simulator_share": share(without, clean, best_known(name, False))}
    row |= {"steps": sum(candidate[2] for candidate in cell.get("candidates", ())), "cpu_seconds": round(seconds)}
    print(
        f"{name}: {clean:.4g} to {value:.4g}, {row['share']:.1%} of the best known drop; without the simulator "
        f"{without:.4g}, {row['no_simulator_share']:.1%}; {row['steps']:,} steps, {seconds:.0f} CPU-s; {cell['chosen']}"
    )
    for work, mean, label in points if options.curve else ():
        print(f"  {work:>10,} {share(mean, clean, best):7.1%}  {label}")
    baseline = pd.read_csv(KNOWN / "f90487f.csv", index_col="pair")
    if name in baseline.index and points:
        old, steps = baseline.loc[name, ["value", "steps"]]
        ratio = next((work for work, mean, _ in points if mean <= old + 1e-3), math.inf) / steps
        row["work_to_baseline"] = ratio
        print(f"  f90487f left {old:.4g} in {steps:,.0f} steps, which this reached in {ratio:.0%} of them")
    return row | {"chosen": cell["chosen"]}


def main() -> None:
    thirds = {"tuning": False, "held-back": True}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", choices=[*PAIRS, *thirds], metavar="PAIR")
    parser.add_argument("--effort")
    parser.add_argument("--budget", type=int, help="in simulated steps")
    parser.add_argument("--seed", type=int, help="of the search; the test seeds stay the same")
    parser.add_argument("--no-simulator", action="store_true")
    parser.add_argument("--attack", action="append", help="as in a suite, in place of auto; may be repeated")
    parser.add_argument("--record", action="store_true", help="store a result that beats the best known")
    parser.add_argument("--replay", action="store_true", help="only play the best known attacks again")
    parser.add_argument("--curve", action="store_true", help="print the share against the work")
    parser.add_argument("--csv", type=Path, help="add the rows to this file")
    parser.add_argument("--store", type=Path, help="keep the steps here, so that a larger budget goes on from them")
    options = parser.parse_args()
    settings = {key: vars(options)[key] for key in ("effort", "budget", "seed") if vars(options)[key] is not None}
    auto = json.dumps({"auto": settings | ({"simulator": False} if options.no_simulator else {})})
    wanted = {thirds.get(word, word) for word in options.pairs}
    rows = []
    for name in (name for name, pair in PAIRS.items() if wanted & {name, pair.get("held_back", False)}):
        for file in sorted(KNOWN.glob(f"{name}.*json")) if options.replay else ():
            best = json.loads(file.read_text())
            print(f"{file.stem}: stored {best['value']:.6g}, replayed {replayed(name, best):.6g}")
        for written in () if options.replay else options.attack or [auto]:
            rows.append(scored(name, written, options))
            if options.csv:
                table = pd.DataFrame(rows[-1:], columns=list(dict.fromkeys([*rows[-1], "work_to_baseline"])))
                table.sort_index(axis=1).to_csv(options.csv, mode="a", header=not options.csv.exists(), index=False)
    if len(rows) > 1:
        shares = [row["share"] for row in rows]
        print(f"mean share {fmean(shares):.1%}, least {min(shares):.1%}")


if __name__ == "__main__":
    main()
