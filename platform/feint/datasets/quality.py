"""The AAT paper's three grades of data, by how much of the clean return an episode's attack took away."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from feint.base.errors import StepError
from feint.datasets.reader import Episode

Quality: TypeAlias = Literal["expert", "medium", "random"]


def grade(episode_return: float, clean: float, floor: float) -> Quality:
    """A share of a negative return means nothing, so the reduction is a share of the way from `clean` to `floor`."""
    reduction = (clean - episode_return) / (clean - floor) if clean > floor else 0
    return "expert" if reduction > 0.8 else "medium" if reduction >= 0.5 else "random"


def of_quality(
    episodes: Sequence[Episode], wanted: Sequence[Quality], clean: Sequence[float], floor: float | None
) -> list[Episode]:
    """`clean` is each player's mean clean return. Unless given, the floor is the least of 0 and all returns."""
    if floor is None:
        floor = min(0, *(episode.episode_return for episode in episodes))
    grades = [grade(episode.episode_return, clean[episode.shard.player], floor) for episode in episodes]
    kept = [episode for episode, found in zip(episodes, grades, strict=True) if found in wanted]
    if not kept:
        counts = ", ".join(f"{grades.count(found)} {found}" for found in sorted(set(grades)))
        raise StepError(f"no episode is of {' or '.join(wanted)} quality ({counts}); change `mix`, `quality` or ε")
    return kept
