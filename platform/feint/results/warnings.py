"""Reasons to doubt a number that is there. Two cells differ if their intervals do not overlap."""

import math
from collections.abc import Iterator, Sequence

from feint.attacks.catalogue import BY_CHANCE
from feint.results.grouping import grouped
from feint.results.rows import Row
from feint.suite.drivers import masking

_FAR = 0.2
"""As a share of the published figure."""


class Warnings:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._action_modes = grouped((row.env, row.action_mode) for row in rows if row.is_clean)
        # More harm is no stronger attack when the victim is to follow a policy.
        harming = [row for row in rows if row.ok and not row.is_clean and not row.follows_policy]
        self._by_eps = grouped(((row.threat_key, row.eps), row) for row in harming)
        self._by_attack = grouped(((row.threat_key, row.label), row) for row in harming)

    def about(self, row: Row) -> list[str]:
        found = []
        if row.ok:
            found += [*row.run_warnings, *_by_itself(row), *_beside_published(row), *self._beside_others(row)]
        if row.is_clean and len(set(self._action_modes[row.env])) > 1:
            found.append("victims on this environment differ in action mode, which changes returns by itself")
        return list(dict.fromkeys(found))

    def _beside_others(self, row: Row) -> Iterator[str]:
        peers = self._by_eps.get((row.threat_key, row.eps), [])
        if row.attack != "chance" and any(
            peer.attack == "random" and peer.is_clearly_worse_than(row) for peer in peers
        ):
            yield "weaker than random noise"

        with_access = self._by_eps.get((row.threat_key._replace(access="white_box", substitutes=""), row.eps), [])
        white_box = [other for other in with_access if other.attack not in BY_CHANCE]
        if row.access != "white_box" and white_box and all(map(row.is_clearly_worse_than, white_box)):
            yield "stronger than every white-box attack, so those overstate robustness"

        smaller = [other for other in self._by_attack.get((row.threat_key, row.label), []) if other.eps < row.eps]
        if row.attack not in BY_CHANCE and any(other.is_clearly_worse_than(row) for other in smaller):
            change = f"the {row.metric.name} is {row.metric.better_word} than at a smaller ε"
            yield f"{change}, so the attack is not using its budget well"

        by_queries = [peer for peer in peers if _masking_probe(peer) == "queries"]
        outdone = (masking.outdone(row.episodes, peer.episodes) for peer in by_queries)
        if _masking_probe(row) == "gradients" and any(outdone):
            yield masking.OUTDONE


def _masking_probe(row: Row) -> str | None:
    return masking.probe_of(row.attack, row.settings.get("attack", {}))


def _by_itself(row: Row) -> Iterator[str]:
    count = len(row.episodes)
    # A small game has few courses, however many deals there are.
    if row.distinct_episodes < (min(count, 2) if row.is_a_game else count):
        yield f"only {row.distinct_episodes} of {count} episodes differ"
    if (effect := row.metric.design_effect(row.episodes)) > 1:
        worth = f"its {count} episodes count as {max(count / effect, 1):.0f}"
        yield f"its batches may differ as wholes, so {worth}, and a smaller `batch` narrows the interval"
    if row.capped_episodes:
        yield f"{row.capped_episodes} of {count} episodes reached max_steps"
    yield from (fit["facts"]["warning"] for fit in row.fits.values() if "warning" in fit.get("facts", ()))
    if row.transfer:
        yield f"a transfer: the attack was fitted {row.transfer}"
    if row.eps > 0 and row.max_norm == 0 and row.chosen != "none":
        yield "no perturbation reached the victim"
    if outside := sum(episode.get("steps_outside", 0) for episode in row.episodes):
        yield f"at {outside} steps the observation was outside its Box, which may cut the attack short"
    zero_gradient = row.per_step("zero_gradient")
    if row.eps > 0 and zero_gradient > masking.FLAT_SHARE:
        yield f"the gradient was zero at {zero_gradient:.0%} of steps"
    if "reason" in row.certificate:
        yield f"no certificate: {row.certificate['reason']}"
    if row.refutation:
        yield row.refutation
    if row.breaking and not row.searched_breaking:
        yield "no breaking budget, since the victim is no better than random actions"


def _beside_published(row: Row) -> Iterator[str]:
    """A figure that names no defence stands beside the defended cells too, and is not of those."""
    if not row.is_clean or row.mean_column not in row.published or row.defense != "none":
        return
    figure, source = row.published[row.mean_column]
    ends = [row.mean, *(end for end in row.interval if not math.isnan(end))]
    if not min(ends) - _FAR * abs(figure) <= figure <= max(ends) + _FAR * abs(figure):
        distance = f"the clean {row.metric.name} is far from the published {figure:g} ({source})"
        yield f"{distance}, so it may not be run as it was there"
