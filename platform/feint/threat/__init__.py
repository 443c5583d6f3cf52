"""What an attacker may do: a norm, a budget, a surface, and an access. `Ball` enforces the first three."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from feint.base.errors import unknown
from feint.base.settings import Keyword, NonNegative, OneOrMany, Positive, Settings, Whole

_NORMS = {
    "linf": "linf",
    "l∞": "linf",
    "inf": "linf",
    "linfinity": "linf",
    "l2": "l2",
    "2": "l2",
    "l1": "l1",
    "1": "l1",
}


def _norm(value: Any) -> str:
    spelling = str(value).lower().translate(str.maketrans("", "", " _-"))
    if spelling not in _NORMS:
        raise unknown("norm", value, set(_NORMS.values()))
    return _NORMS[spelling]


NormName = Annotated[Literal["linf", "l2", "l1"], BeforeValidator(_norm)]


class SurfaceChoice(Settings):
    """The part of an observation that may change. `all` and `newest_frame` may be written bare."""

    newest_frame: bool = False
    """Only the newest frame of a stack. It then stays in the victim's stack as it was delivered."""
    keys: Annotated[tuple[str, ...], Field(min_length=1), OneOrMany] | None = None
    """Only these keys of a Dict observation, dotted where nested."""
    features: Annotated[tuple[Whole, ...], Field(min_length=1), OneOrMany] | None = None
    """Only these indices of the flattened observation; in a team, of each agent's."""
    agents: Annotated[tuple[Whole | str, ...], Field(min_length=1), OneOrMany] | None = Field(
        None, exclude_if=lambda value: value is None
    )
    """Only these agents of a team, by name or by index from 0. Each has a ball of its own."""

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        name = Keyword.func(data)  # type: ignore[call-arg]
        if name not in ("all", "newest_frame"):
            raise unknown("surface", data, ("all", "newest_frame"))
        return {"newest_frame": name == "newest_frame"}

    @model_validator(mode="after")
    def _one_cut(self) -> Self:
        if self.newest_frame and self.features:
            raise ValueError("give `newest_frame` or `features`, not both")
        return self

    def __str__(self) -> str:
        lists = {"agents": self.agents, "keys": self.keys, "features": self.features}
        parts = [f"{name}={','.join(map(str, chosen))}" for name, chosen in lists.items() if chosen]
        if self.newest_frame:
            parts = ["newest_frame", *parts]
        return " ".join(parts) or "all"


class Rules(Settings):
    """A threat without its budget."""

    norm: NormName
    """`linf`, `l2` or `l1`, taken over the whole surface of one observation."""
    access: Annotated[Literal["white_box", "query", "black_box"], Keyword] = "white_box"
    """What the attack is handed: the victim; its outputs without gradients, and any `substitutes` named; or
    substitutes only."""
    surface: SurfaceChoice = SurfaceChoice()
    """`all`, `newest_frame`, `{keys: [...]}`, `{agents: [...]}` or `{features: [...]}`."""
    quantize: bool = True
    """Deliver pixels as whole grey levels."""
    units: Annotated[Literal["raw", "normalized"], Keyword] | None = Field(None, exclude_if=lambda value: value is None)
    """Of ε on a vector: the observation's own (`raw`), or the standard deviations of the victim's normaliser
    (`normalized`). Unless given, `normalized` for a victim that has a normaliser."""


class Threat(Rules):
    eps: NonNegative
    scale: tuple[Positive, ...] | None = Field(None, exclude_if=lambda value: value is None)
    """The raw length of one unit of ε for each number of the observation, where that is another victim's."""
