"""Adds runs of the suite `leaderboard` to the standings that come with feint, and writes the tables of those.

python platform/benchmarks/leaderboard.py [RUN_FOLDER ...]
"""

import sys
from pathlib import Path

from feint.metrics import RETURN
from feint.results import standings
from feint.results.folder import RunFolder
from feint.results.render.exports import markdown
from feint.results.render.ranking import ranking_table
from feint.results.rows import Row
from feint.results.standings import Result, Standing

REPORT = Path(__file__).parents[2] / "reports" / "leaderboard.md"
TABLES = "## The tables"
"""The report's last section."""


def with_planner(standing: Standing, row: Row) -> Standing:
    found = Result.of(row.episodes, row.label, RETURN)
    worst = min(found, standing.planned or standing.reactive, key=lambda result: result.mean)
    return standing.model_copy(update={"planned": worst})


def updated(earlier: list[Standing], rows: list[Row]) -> list[Standing]:
    table = {standing.policy: standing for standing in earlier}
    clean = {row.policies[0]: row for row in rows if row.is_clean and len(row.episodes) == standings.EPISODES}
    for row in rows:
        if row.attack == "auto" and standings.follows_protocol(row):
            table[row.policies[0]] = Standing.of(clean[row.policies[0]], row)
    for row in rows:
        if row.simulator and row.attack != "auto" and row.policies[0] in table:
            table[row.policies[0]] = with_planner(table[row.policies[0]], row)
    return sorted(table.values(), key=lambda standing: (standing.env, standing.victim))


def main(*folders: str) -> None:
    rows = [row for folder in folders for row in RunFolder(Path(folder)).rows() if row.ok]
    on_their_own_bodies = [row for row in rows if "body" in row.settings["env"]]
    everyone = updated(standings.stored(), on_their_own_bodies)
    standings.STORED.write_text("".join(f"{standing.model_dump_json()}\n" for standing in everyone), encoding="utf-8")
    parts = [REPORT.read_text(encoding="utf-8").partition(TABLES)[0] + TABLES]
    for env, eps in dict.fromkeys((standing.env, standing.eps) for standing in everyone):
        table = ranking_table(env, [standing for standing in everyone if standing.env == env], RETURN)
        parts += [f"### {env}, ε = {eps}", markdown.table(table)]
    REPORT.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
