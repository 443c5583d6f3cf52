"""How numbers and cells are written in a report. NaN stands for a figure that is unknown, and is left blank."""

import math
from collections.abc import Mapping, Sequence

from feint.metrics import SUCCESS
from feint.results.grouping import grouped
from feint.results.records import CellRecord
from feint.results.rows import Row
from feint.results.statistics import Estimate
from feint.threat.channel import channel_named
from feint.threat.surface import GREY_LEVELS

NORMS = {"linf": "L∞", "l2": "L2", "l1": "L1"}


def number(value: float) -> str:
    if math.isnan(value):
        return ""
    if abs(value) >= 1000:
        return f"{value:.0f}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    return f"{value:.3g}" if value else "0"


def interval(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"[{number(low)}, {number(high)}]"


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if math.isnan(share):
        return ""
    if 0 < share < 1:
        share = min(max(share, 0.001), 0.999)
    return f"{share:.1%}"


def success(rate: float) -> str:
    """Rounded down, so that only an attack that never missed has 100%."""
    return f"attack success {math.floor(1e4 * rate + 1e-6) / 1e4:.2%}"


def joined(*parts: str, by: str = " ") -> str:
    """Without the parts that are empty."""
    return by.join(part for part in parts if part)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def budget(cell: CellRecord) -> str:
    levels = cell.eps * GREY_LEVELS
    if cell.eps_unit == "pixel" and 0.5 < levels < 50 and math.isclose(levels, round(levels)):
        return f"{round(levels)}/{GREY_LEVELS}"
    return f"{cell.eps:.6g}"


def limits(cell: CellRecord) -> str:
    """Its threat without the budget, the surface and the access. A name stands for the list of sensors."""
    norm = "" if cell.sensors else NORMS[cell.norm]
    kind = channel_named(cell.channel).words(cell.channel, norm, cell.eps_unit)
    sensors = "" if cell.threat else " + ".join(cell.sensors) or cell.limits_in_words
    return joined(cell.threat, sensors, kind, cell.change, by=", ")


def interval_name(rows: Sequence[Row]) -> str:
    rates = {row.metric.is_rate(row.metric.values(row.episodes)) for row in rows if row.episodes}
    return f"95% {' or '.join(('Wilson' if rate else 'bootstrap') for rate in sorted(rates or {False}))} interval"


def access(cell: CellRecord) -> str:
    return cell.access.replace("_", " ")


def victim_label(cell: CellRecord) -> str:
    return cell.victim if cell.defense == "none" else f"{cell.victim} with {cell.defense}"


def attack_label(cell: CellRecord) -> str:
    return joined(cell.label, cell.chosen, by=": ")


def attack_at_budget(cell: CellRecord) -> str:
    return "clean" if cell.is_clean else f"{cell.label} at {budget(cell)}"


def left_out(reasons: Mapping[str, str]) -> str:
    """Attacks by name, with why each could not run."""
    names = grouped((why, name) for name, why in reasons.items())
    return "; ".join(f"{', '.join(own)} ({why})" for why, own in names.items())


def mean_or_status(row: Row) -> str:
    if row.ok:
        return number(row.mean)
    return "failed" if row.status == "failed" else "n/a"


def success_or_wins(row: Row) -> str:
    """The attack's success if it has a target, or else the victim's own at its task, unless that is the metric."""
    if not math.isnan(row.success_rate):
        return success(row.success_rate)
    rate, low, high = row.wins
    if math.isnan(rate) or row.metric == SUCCESS:
        return ""
    return joined(f"task success {rate:.0%}", "" if math.isnan(low) else f"[{low:.0%}, {high:.0%}]")


def breaking_eps(rows: list[Row]) -> str:
    """Of one attack's rows, by rising ε."""
    searched = [row for row in rows if row.searched_breaking]
    if not searched:
        return ""
    found = searched[-1].breaking_eps
    return f"above {budget(searched[-1])}" if math.isnan(found.value) else joined(*breaking_point(found))


def breaking_point(found: Estimate) -> tuple[str, str]:
    """A budget, and its interval, whose upper end may lie above all that was tried."""
    return f"{found.value:.3g}", f"[{found.low:.3g}, {'more' if math.isnan(found.high) else f'{found.high:.3g}'}]"
