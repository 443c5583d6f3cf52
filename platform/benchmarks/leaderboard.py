"""Prints a ranking for each task from runs of the suite `leaderboard`, and from runs of planners on its policies.

python platform/benchmarks/leaderboard.py RUN_FOLDER ...
"""

import sys
from dataclasses import replace
from pathlib import Path

from feint.results.folder import RunFolder
from feint.results.panels import panels_of
from feint.results.render.exports import markdown
from feint.results.render.ranking import ranking_tables
from feint.results.rows import Row, worst_of


def with_planners(auto: Row, rows: list[Row]) -> Row:
    """As if the attacks with the simulator that ran on its policy had been among its candidates."""
    planners = [row for row in rows if row.simulator and (row.policies, row.eps) == (auto.policies, auto.eps)]
    if not planners:
        return auto
    worst = worst_of([auto, *planners])
    return replace(
        auto,
        episodes=worst.episodes,
        chosen=worst.chosen or worst.label,
        simulator=True,
        no_simulator_chosen=auto.no_simulator_chosen or auto.chosen,
        no_simulator_episodes=auto.no_simulator_episodes or auto.episodes,
    )


def main(*folders: str) -> None:
    runs = [[row for row in RunFolder(Path(folder)).rows() if row.ok] for folder in folders]
    everything = [row for rows in runs for row in rows]
    audits = [rows for rows in runs if any(row.attack == "auto" for row in rows)]
    clean = [row for rows in audits for row in rows if row.is_clean]
    attacked = [with_planners(row, everything) for row in everything if row.attack == "auto"]
    for table in ranking_tables(panels_of(clean + attacked)):
        print(f"### {table.title}\n\n{markdown.table(table)}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
