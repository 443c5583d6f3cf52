"""How an error behaves by chance, with no attacker."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator

from feint.base.settings import Positive, Settings, keyword


class Gaussian(Settings):
    gaussian: Positive
    """The deviation, as a share of the limit. A draw past the limit is cut off there."""


def _distribution(written: Any) -> Any:
    if isinstance(written, dict | Gaussian):
        return Gaussian.parse(written)
    if keyword(written) not in ("uniform", "extreme"):
        raise ValueError(f"is {written!r:.40}; write `uniform`, `extreme` or {{gaussian: 0.33}}")
    return keyword(written)


Distribution: TypeAlias = Annotated[Literal["uniform", "extreme"] | Gaussian, BeforeValidator(_distribution)]
