"""How numbers are written in a report. NaN stands for a figure that is unknown, and is left blank."""

import math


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
    return f"success {math.floor(1e4 * rate + 1e-6) / 1e4:.2%}"


def joined(*parts: str, by: str = " ") -> str:
    """Without the parts that are empty."""
    return by.join(part for part in parts if part)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
