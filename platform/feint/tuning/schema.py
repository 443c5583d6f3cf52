"""The keys of a Tune config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from feint.base.seeds import Seed
from feint.base.settings import Count, Keyword, Name, Positive, Settings
from feint.suite.schema.resources import Gpus
from feint.tuning.space import MAX_TRIALS, DimensionChoice

_FIXED = ("name", "seed", "episodes", "selection_episodes", "threads", "include")


class Asha(Settings):
    """Stops a trial whose attacked return, at one of its `checks`, is not among the lowest so far. `true` will do."""

    grace: Count = 1
    """The first check at which a trial may be stopped."""
    reduction: Annotated[Count, Field(ge=2)] = 2
    """One trial in this many goes on, at checks `grace`, `grace` × `reduction`, and so on."""


class Resources(Settings):
    """What Ray sets aside for each step of a trial."""

    cpus: Annotated[Count, Field(le=256)] | None = None
    """In place of the suite's `threads`."""
    gpus: Gpus = 0
    """In place of the suite's, for every kind of step. A fraction lets several steps share a card."""
    max_wait: Positive | None = None
    """In place of the suite's: seconds for which steps wait for a worker."""


class Sweep(Settings):
    name: Name
    """Names the sweep and its MLflow experiment; the file's name unless given."""
    suite: str | dict[str, Any]
    """A suite file, relative to this one; the name of a shipped suite; or a suite written out."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Changes to the suite for every trial, by dotted key as `--set` takes them."""
    space: Annotated[dict[str, DimensionChoice], Field(min_length=1, max_length=64)]
    """For each dotted key of the suite, a list of values or a range."""
    tunes: Annotated[Literal["attack", "defense"], Keyword] = "attack"
    """With `defense`, the trial that keeps most under attack wins, and each repeat trains its victims anew."""
    search: Annotated[Literal["grid", "random", "optuna"], Keyword] = "grid"
    """Every combination, seeded draws, or Optuna's TPE."""
    trials: Annotated[Count, Field(le=MAX_TRIALS)] | None = None
    """How many points `random` or `optuna` draws."""
    search_seed: Seed = 0
    """Of those draws."""
    repeats: Annotated[Count, Field(le=100)] = 1
    """Runs of each trial, each with the attack's next `seed` and with other selection episodes."""
    asha: Asha | None = None
    """Stop weak trials early."""
    resources: Resources = Resources()
    """For each step of a trial."""
    presets: dict[Name, dict[str, Any]] = Field(default_factory=dict, exclude=True)
    """By name, keys that `--preset NAME` puts in place of these. Its `set` and `space` are merged in."""

    @field_validator("asha", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.search == "grid" and self.trials:
            raise ValueError("a grid tries every combination; leave out `trials`, or give `search: random`")
        if self.search != "grid" and not self.trials:
            raise ValueError(f"`search: {self.search}` needs `trials`, the number of points to draw")
        if self.asha and self.tunes == "defense":
            raise ValueError("`asha` watches an attack's fit; leave it out of a sweep that tunes a defence")
        for key in self.space.keys() & _FIXED:
            remedy = "for several seeds give `repeats`" if key == "seed" else "put it under `set`"
            raise ValueError(f"space.{key}: is the same for every trial; {remedy}")
        return self
