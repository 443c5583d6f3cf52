"""What a ranking needs to know of one audit, and the audits of the zoo that come with feint."""

from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from feint.metrics import RETURN, Metric
from feint.results.formatting import victim_label
from feint.results.rows import Row
from feint.suite.drivers.evaluator import Episodes

STORED = Path(__file__).with_name("standings.jsonl")
EPISODES = 50
"""Those of the suite `leaderboard`."""


class Result(NamedTuple):
    mean: float
    low: float
    high: float
    attack: str
    episodes: int

    @classmethod
    def of(cls, episodes: Episodes, attack: str, metric: Metric) -> Self:
        return cls(metric.mean(episodes), *metric.interval_over(episodes), attack, len(episodes))


class Standing(BaseModel):
    model_config = ConfigDict(frozen=True)

    victim: str
    policy: str
    """Its digest."""
    env: str
    """With its body, as `task_of` names it."""
    eps: float
    auto_version: int
    clean: float
    reactive: Result
    """The worst case without the simulator."""
    planned: Result | None
    """The worst case of all, if attacks with the simulator ran too."""
    published_clean: float | None
    published_worst: float | None

    @classmethod
    def of(cls, clean: Row, auto: Row) -> Self:
        worst = Result(auto.mean, *auto.interval, auto.chosen, len(auto.episodes))
        reactive = worst
        if auto.no_simulator_episodes:
            reactive = Result(*auto.no_simulator, auto.no_simulator_chosen, len(auto.no_simulator_episodes))
        before, after = (row.published.get(row.mean_column) for row in (clean, auto))
        return cls(
            victim=victim_label(auto),
            policy=auto.policies[0] if auto.policies else "",
            env=task_of(auto),
            eps=auto.eps,
            auto_version=auto.attack_as_written.get("version", 1),
            clean=clean.mean,
            reactive=reactive,
            planned=worst if any(candidate.simulator for candidate in auto.candidates) else None,
            published_clean=before and before.value,
            published_worst=after and after.value,
        )


def task_of(row: Row) -> str:
    """Two bodies are two tasks."""
    body = row.settings.get("env", {}).get("body")
    return f"{row.env} with {body}'s body" if body else row.env


@cache
def stored() -> list[Standing]:
    """None, until `platform/benchmarks/leaderboard.py` has written them."""
    lines = STORED.read_bytes().splitlines() if STORED.exists() else []
    return [Standing.model_validate_json(line) for line in lines]


def follows_protocol(auto: Row) -> bool:
    """Whether it was audited as the suite `leaderboard` does, with the simulator or without."""
    threat = (auto.norm, auto.eps_unit, auto.access, auto.surface, auto.channel)
    return (
        threat == ("linf", "normalized", "white_box", "all", "observation")
        and not (auto.change or auto.target or auto.scale_of or auto.capped_episodes)
        and auto.metric == RETURN
        and auto.attack_as_written.get("effort") == "standard"
        and [episode["seed"] for episode in auto.episodes] == list(range(EPISODES))
    )


def stored_rivals(auto: Row) -> list[Standing]:
    """Those of the same task and budget."""
    if not follows_protocol(auto):
        return []
    return [rival for rival in stored() if (rival.env, rival.eps) == (task_of(auto), auto.eps)]
