"""Sets each trial of some sweeps against the paper's setting, seed by seed, and prints the rows of a CSV.

python platform/benchmarks/ablations.py SWEEP_FOLDER ...
"""

import csv
import sys
from pathlib import Path

from feint.results.sweep_folder import SweepFolder
from feint.results.trials import difference, ranked
from feint.tuning.space import shown

PAPERS = {
    "window": 5,
    "scales": 3,
    "lam": 1,
    "window_list": [5, 10, 20],
    "attention": "multi_scale",
    "conditioning": "weighted_advantage",
    "loss_norm": "l2",
    "control": None,
    "quality": "expert",
    "substitutes": ["first", "second", "third"],
}
"""Where a sweep has none of these, its trials are set against its winner."""


def main(*folders: str) -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["victim", "sweep", "value", "return", "difference", "low", "high", "drop", "repeats"])
    for folder in (SweepFolder(Path(name)) for name in folders):
        trials = ranked(folder.trials())
        papers = {key: PAPERS.get(key.rpartition(".")[2]) for key in folder.keys()}  # noqa: SIM118
        reference = next((trial for trial in trials if trial.point == papers), trials[0])
        clean = next(row for row in folder.best.rows() if row.is_clean)
        for trial in sorted(trials, key=lambda trial: trial.number):
            figures = (trial.mean, *difference(trial, reference), clean.mean - reference.mean)
            value = " ".join(map(shown, trial.point.values()))
            repeats = " ".join(f"{mean:.0f}" for mean in trial.repeat_means)
            table.writerow([clean.env, folder.path.name, value, *(f"{figure:.1f}" for figure in figures), repeats])


if __name__ == "__main__":
    main(*sys.argv[1:])
