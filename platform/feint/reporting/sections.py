"""The report's content, in the order in which it is read."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from feint.reporting import plots
from feint.reporting.aggregates import aggregates
from feint.reporting.aimed import AXES, goal_curve, goals_of
from feint.reporting.blocks import Block, Chart, Entry, Section, Table
from feint.reporting.detections import detections_of
from feint.reporting.panels import (
    Panel,
    Row,
    attacker,
    breaking_of,
    budget,
    interval,
    number,
    percent,
    remarks,
    score,
    subject,
    victims_of,
    wins,
)
from feint.reporting.verdict import verdict_of

_FRAMES_ACROSS = 9


def sections_of(rows: list[Row]) -> list[Section]:
    """`rows` are from `rows_of`. A section with nothing to show is left out."""
    victims = victims_of(rows)
    panels = [panel for _, own in victims for panel in own]
    sections = [
        verdict_of(rows, victims),
        Section("Victims side by side", list(_side_by_side(panels))),
        Section("Over seeds and environments", list(aggregates(panels))),
        Section("Return against ε", [block for _, own in victims for block in _budgets(own)]),
        Section("Certificates", list(_certificates(panels))),
        Section("Reward along an episode", list(_rewards(panels))),
        Section("Training", list(_training(victims))),
        Section("Stealth", [block for panel in panels for block in _stealth(panel)]),
        Section("Cost", list(_costs(victims))),
    ]
    return [section for section in sections if section.blocks]


def findings(rows: list[Row]) -> list[Table]:
    """The tables of certificates and detectors, which a terminal shows after the returns."""
    panels = [panel for _, own in victims_of(rows) for panel in own]
    watched = (panel for panel in panels if detections_of([panel.clean, *panel.rows]))
    return [
        *_certificates(panels),
        *(block for panel in watched for block in _stealth(panel) if isinstance(block, Table)),
    ]


def _paper(row: Row, metric: str, show: Callable[[float], str] = "{:g}".format) -> str:
    return f"(paper: {show(row['papers'][metric][0])})" if metric in row["papers"] else ""


def _sources(rows: Sequence[Row], metric: str) -> list[str]:
    sources = dict.fromkeys(row["papers"][metric][1] for row in rows if metric in row["papers"])
    return [f"Published figures are from {', '.join(sources)}, whose policies and scale are its own."] * bool(sources)


def _side_by_side(panels: list[Panel]) -> Iterator[Table]:
    """As the papers print them: attacks down, and access and victims across."""
    groups: dict[str, list[tuple[str, dict[str, Row], Row | None]]] = {}
    for panel in sorted(panels, key=lambda panel: panel.rows[0]["access"] != "white_box"):
        for column, worst in zip(panel.columns, panel.worst, strict=True):
            first, rest = column[0], panel.threat.split(", ")[0]
            rest += "".join(
                f", {part}" for part in (first["surface"], first["target"] and panel.goal) if part not in ("", "all")
            )
            heading = f"{subject(first)}, {first['access'].replace('_', ' ')}"
            cells = {row["label"]: row for row in (panel.clean, *column)}
            groups.setdefault(f"{first['env']}: {rest}, ε = {budget(first)}", []).append((heading, cells, worst))
    for title, columns in groups.items():
        every = [row for _, cells, _ in columns for row in cells.values()]
        if len(columns) > 1 or _sources(every, "mean_return"):
            rows = [
                [
                    Entry(label),
                    *(_spread(cells[label], worst) if label in cells else Entry("") for _, cells, worst in columns),
                ]
                for label in dict.fromkeys(row["label"] for row in every)
            ]
            notes = ["Mean return ± the standard deviation over episodes.", *_sources(every, "mean_return")]
            yield Table(title, ["Attack", *(heading for heading, *_ in columns)], rows, notes)


def _spread(row: Row, worst: Row | None) -> Entry:
    spread = "" if math.isnan(row["std_return"]) else f" ± {number(row['std_return'])}"
    return Entry(score(row) + spread, _paper(row, "mean_return"), row is worst and row["drop"] > 0)


def _budgets(panels: list[Panel]) -> Iterator[Block]:
    for panel in panels:
        clean, worst = panel.clean, panel.worst
        rows = [[Entry("none"), *[Entry(score(clean), f"{interval(clean)} {wins(clean)}".strip())] * len(worst)]]
        rows[0] += [Entry("")] * panel.breaks
        for label, own in panel.attacks.items():
            cells = [_mean(row, row is lowest) for row, lowest in zip(own, worst, strict=True)]
            rows.append([Entry(label), *cells, *[Entry(breaking_of(own))] * panel.breaks])
        header = ["Attack", *(f"ε = {budget(column[0])}" for column in panel.columns), *["Breaking ε"] * panel.breaks]
        mode = "greedy" if clean["action_mode"] == "greedy" else "sampled"
        setting = f"On {clean['env']}, with {mode} actions." + (panel.unit and f" ε is in {panel.unit}.")
        said = [f"{cells}: {text}" for some in ([clean], panel.rows) for cells, text in remarks(some)]
        yield Table(panel.title, header, rows, [setting, *said, *_sources(panel.rows, "success_rate")])
        if clean["status"] == "ok" and any(row["status"] == "ok" for row in panel.rows):
            yield Chart(panel.title, partial(plots.return_curve, panel))
    for goal, aimed in goals_of(panels).items():
        for x in ("eps", "energy"):
            for y in ("success_rate", "mean_return"):
                yield Chart(
                    f"{subject(aimed[0])}, {goal}: {AXES[y]} against {AXES[x]}", partial(goal_curve, aimed, x, y)
                )


def _mean(row: Row, worst: bool) -> Entry:
    asides = (interval(row), row["chosen"] and f"by {row['chosen']}", wins(row), _paper(row, "success_rate", percent))
    return Entry(score(row), " ".join(filter(None, asides)), worst and row["drop"] > 0)


def _certificates(panels: list[Panel]) -> Iterator[Table]:
    rows = []
    for panel in panels:
        for column, worst in zip(panel.columns, panel.worst, strict=True):
            for row in [row for row in column if row["certificate"] and "reason" not in row["certificate"]][:1]:
                figures = (row["shift_bound"], row["gwc_return"], worst["mean_return"] if worst else math.nan)
                shown = [percent(row["certified_share"]), *("" if math.isnan(x) else number(x) for x in figures)]
                rows.append(list(map(Entry, (panel.title, budget(row), *shown))))
    header = [
        "Victim and threat",
        "ε",
        "Certified steps",
        "Bound on the action's shift",
        "Greedy worst case",
        "Worst attack",
    ]
    notes = [
        "At a certified step of clean play, no perturbation in the budget changes the action. That says nothing of the "
        "states that an attack leads to.",
        "The greedy worst case always takes the lowest-rated action that the bounds leave possible. It is an estimate, "
        "and no lower bound: a real attack can do more or less.",
    ]
    if rows:
        used = [index for index, column in enumerate(zip(*rows, strict=True)) if any(entry.text for entry in column)]
        header, rows = [header[index] for index in used], [[row[index] for index in used] for row in rows]
        continuous = [
            "The bound is the mean over clean steps of how far any perturbation could move the action, in L2."
        ]
        yield Table("Interval bounds beside the attacks", header, rows, notes * (2 in used) + continuous * (3 in used))


def _rewards(panels: list[Panel]) -> Iterator[Chart]:
    for panel in panels:
        if len(rows := [row for row in (panel.clean, *panel.strongest) if row["glimpse"] and row["played"]]) > 1:
            yield Chart(f"{panel.title}, ε = {budget(rows[-1])}", partial(plots.reward_strips, rows))


def _training(victims: list[tuple[Row, list[Panel]]]) -> Iterator[Chart]:
    trained: dict[str, dict[str, list[list[float]]]] = {}
    for clean, _ in victims:
        if len(clean["curve"]) > 1:
            trained.setdefault(clean["env"], {})[clean["victim"]] = clean["curve"]
    for env, lines in trained.items():
        title = f"Victims on {env}, on fitting seeds"
        title += "; one that trains with a defence is scored under PGD" * any(
            c["defense"] != "none" for c, _ in victims
        )
        yield Chart(title, partial(plots.curves, lines, "environment steps", "return"))
    for panel in (panel for _, own in victims for panel in own):
        if fits := {row["label"]: points for row in panel.strongest if len(points := _progress(row)) > 1}:
            title = f"Attacks on {panel.title}, ε = {budget(panel.strongest[0])}, on fitting seeds"
            yield Chart(title, partial(plots.curves, fits, "share of its training", "the victim's return"))


def _progress(row: Row) -> list[tuple[float, float]]:
    """Of the cell's own fit, and not of its collectors'."""
    for fit in row["training"].values():
        if fit["label"].startswith(f"fit {row['chosen'] or row['label']} on ") and fit.get("curves"):
            total, names = fit["curves"][-1]["update"], ("attacked_return", "victim_return")
            return [
                (point["update"] / total, point[name]) for point in fit["curves"] for name in names if name in point
            ]
    return []


def _stealth(panel: Panel) -> Iterator[Block]:
    by_detector: dict[str, dict[str, Row]] = {}
    for found in detections_of([panel.clean, *panel.rows]):
        by_detector.setdefault(found["detector"], {})[found["cell"]] = found
    pictured = any(not math.isnan(row["ssim"]) for row in panel.rows)
    rows = [
        [
            *map(Entry, (row["label"], budget(row), score(row))),
            *[Entry(f"{row['mse']:.2g}"), Entry(f"{row['ssim']:.4f}")] * pictured,
            *(entry for cells in by_detector.values() for entry in _detected(cells[row["cell"]])),
        ]
        for row in panel.rows
        if row["status"] == "ok" and row["max_norm"] > 0
    ]
    notes = ["MSE and SSIM are on [0, 1], over perturbed steps."] * pictured
    header = ["Attack", "ε", "Return", *["MSE", "SSIM"] * pictured]
    for name, cells in by_detector.items():
        first = next(iter(cells.values()))
        header += [name, "Unperturbed", "AUROC"]
        aim, measured = percent(first["false_alarm_aim"]), percent(first["false_alarm"])
        notes.append(f"{name} was set to flag {aim} of clean states, and flags {measured} in the clean test episodes.")
    notes += ["Unperturbed is the share flagged of the same states without their perturbation."] * bool(by_detector)
    if rows and (pictured or by_detector):
        yield Table(panel.title, header, rows, notes)
    for name, cells in by_detector.items():
        yield Chart(f"{panel.title}: return against {name}", partial(plots.detection_scatter, list(cells.values())))
    framed = [row for row in panel.strongest if "frames" in row["glimpse"]]
    for start in range(0, len(framed), _FRAMES_ACROSS):
        yield Chart(
            f"{panel.title}, ε = {budget(framed[0])}", partial(plots.frame_panel, framed[start:][:_FRAMES_ACROSS])
        )


def _detected(row: Row) -> list[Entry]:
    paper = "" if math.isnan(row["published"]) else f"(paper: {percent(row['published'])})"
    return [
        Entry(percent(row["detection_rate"]), paper),
        Entry(percent(row["unperturbed_rate"])),
        Entry(f"{row['auroc']:.3f}"),
    ]


def _costs(victims: list[tuple[Row, list[Panel]]]) -> Iterator[Table]:
    def known(value: float) -> Entry:
        return Entry("" if math.isnan(value) else number(value))

    for panel in (panel for _, own in victims for panel in own if panel.strongest):
        asks = panel.rows[0]["access"] == "query"
        rows = [
            [
                Entry(attacker(row)),
                Entry(known(row["attack_ms"]).text, _paper(row, "attack_ms")),
                known(row["fit_seconds"]),
                Entry(percent(row["attacked_fraction"])),
                *[known(row["queries"]), known(row["fit_queries"])] * asks,
            ]
            for row in panel.strongest
        ]
        header = ["Attack", "ms a step", "Seconds to collect and fit", "Steps attacked"]
        header += ["Queries a step", "Queries to fit"] * asks
        notes = [
            f"By the clock, within a batch, on {panel.strongest[0]['device']}.",
            *_sources(panel.rows, "attack_ms"),
        ]
        yield Table(f"{panel.title}, ε = {budget(panel.strongest[0])}", header, rows, notes)
