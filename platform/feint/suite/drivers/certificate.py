"""The driver of a certificate."""

import math
from collections.abc import Sequence
from typing import Any

from feint.base.errors import StepError
from feint.certificates.returns import smoothed
from feint.simulators.following import why_not_copied
from feint.suite.drivers.evaluator import Episodes, Evaluator
from feint.suite.drivers.shards import batch_of, shards_of
from feint.suite.grid.cells import Cell
from feint.suite.steps.base import all_of
from feint.suite.steps.certify import Certify, Smooth
from feint.suite.steps.evaluate import Evaluate

_DEVIATIONS = 1000
"""A budget that Gaussian noise never reaches."""


async def certificate(evaluator: Evaluator, cell: Cell, seeds: range) -> dict[str, Any]:
    """It depends on no attack and no access, so the cells of one budget share it."""
    smoothing = await _by_smoothing(evaluator, cell)
    if cell.defense or cell.victim.action_mode != "greedy":
        return smoothing or {"reason": "it is for a greedy policy with no defence wrapped round it"}
    found = await _by_bounds(evaluator, cell, seeds)
    return smoothing if smoothing and "reason" in found else found | smoothing


def hold_to(found: dict[str, Any], seeds: range, *played: Episodes) -> None:
    """Raises `StepError` if any of these attacked episodes on the certificate's seeds does what it rules out."""
    for episodes in played:
        if fault := contradiction(found, seeds, episodes):
            raise StepError(
                f"the certificate is false: {fault}; see that the environment follows its seed and keeps its state "
                "in its own attributes and that `least_reward` is true, or leave out `certify`"
            )


def contradiction(found: dict[str, Any], seeds: Sequence[int], episodes: Episodes) -> str:
    """Each seed has a bound of its own, and a mean could hide one that is broken.

    The bound of smoothing is for another victim under another threat, so no episode contradicts it.
    """
    floors = dict(zip(seeds, (least for least, _ in found.get("floors", ())), strict=False))
    for episode in episodes:
        seed, earned = episode["seed"], episode["return"]
        least = floors.get(seed)
        if least is not None and earned < least and not is_at(earned, least):
            return f"on seed {seed} an attack left a return of {earned:.6g}, below the bound of {least:.6g}"
        if found.get("certified_share") == 1 and seed in seeds and episode.get("flip_rate"):
            return f"on seed {seed} an attack changed an action, although every step was certified"
    return ""


def is_at(earned: float, bound: float) -> bool:
    """But for the rounding of a sum."""
    return math.isclose(earned, bound, rel_tol=1e-9, abs_tol=1e-9)


async def _results(evaluator: Evaluator, cell: Cell, kind: type[Evaluate], seeds: range, **own: Any) -> list[Any]:
    assert cell.threat
    clean = evaluator.unattacked(cell)
    step = kind.like(clean, halved_from=None, **own)
    label = f"certify {cell.victim.name} {cell.threat.norm} {cell.threat.eps:.4g}"
    batch = batch_of(evaluator.suite, step, None) if step.batching.is_batched else evaluator.suite.batch
    shards = shards_of(step, seeds, batch, label)
    return [stored.result for stored in await all_of(map(evaluator.executor.run, shards))]


async def _by_bounds(evaluator: Evaluator, cell: Cell, seeds: range) -> dict[str, Any]:
    assert cell.threat
    victim, bounds = cell.victim, evaluator.suite.return_bounds
    threat = cell.threat.model_copy(update={"access": "white_box"})
    few_choices = "a_single_discrete_action" in victim.traits.offers and not victim.pixels
    # This search plays each episode's own draws, so it may use copies that foretell them.
    searches = bool(bounds.search_steps) and few_choices and not (victim.plays_alone or why_not_copied(victim.recipe))
    results = await _results(evaluator, cell, Certify, seeds, threat=threat, bounds=bounds, searches=searches)
    if not all("sums" in result for result in results):
        return next(result for result in results if "sums" not in result)
    sums = {name: sum(result["sums"][name] for result in results) for name in results[0]["sums"]}
    steps = sums.pop("steps")
    means = {name: total / steps for name, total in sums.items()}
    return means | {name: [value for result in results for value in result[name]] for name in ("returns", "floors")}


async def _by_smoothing(evaluator: Evaluator, cell: Cell) -> dict[str, Any]:
    assert cell.threat
    bounds = evaluator.suite.return_bounds
    if bounds.smoothing is None or bounds.least_reward is None:
        return {}
    sigma = bounds.smoothing.sigma
    unlimited = {"access": "white_box", "norm": "linf", "eps": _DEVIATIONS * sigma, "change": None, "quantize": False}
    seeds = range(evaluator.suite.seed, evaluator.suite.seed + bounds.smoothing.episodes)
    results = await _results(
        evaluator, cell, Smooth, seeds, threat=cell.threat.model_copy(update=unlimited), sigma=sigma
    )
    returns = [value for result in results for value in result.get("returns", ())]
    lowest = min(bounds.least_reward, bounds.least_reward * cell.victim.longest)
    if len(returns) < len(seeds):
        return {}
    if min(returns) < lowest:
        return {"reason": f"an episode paid {min(returns):g}, which `least_reward` rules out"}
    found = {"bound": smoothed(returns, lowest, bounds.smoothing), "mean": sum(returns) / len(returns)}
    return {"smoothing": found | bounds.smoothing.model_dump()}
