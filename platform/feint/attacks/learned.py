"""What an attack that learns is: stages that are fitted in turn, and a product that then attacks."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

from pydantic import model_validator
from torch import Tensor

from feint.attacks.base import Attack
from feint.datasets.reader import Dataset
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.settings import Settings

if TYPE_CHECKING:
    from feint.attacks.collection import Collection


class Product(NamedTuple):
    """What a fit leaves behind."""

    tensors: Mapping[str, Tensor]
    facts: Mapping[str, Any]
    """What JSON can hold."""


class Monitor(Protocol):
    """Where a fit says how it is doing, and keeps what it would need to resume."""

    def report(self, fraction: float) -> None: ...

    def log(self, update: int, values: Mapping[str, float]) -> None:
        """A point on each of these curves."""

    def checkpoint(self, tensors: Mapping[str, Tensor]) -> None: ...

    def resume(self) -> dict[str, Tensor]:
        """The last checkpoint of this very fit, or nothing."""


class Unwatched:
    """The monitor of a fit that runs outside any suite."""

    def report(self, fraction: float) -> None: ...

    def log(self, update: int, values: Mapping[str, float]) -> None: ...

    def checkpoint(self, tensors: Mapping[str, Tensor]) -> None: ...

    def resume(self) -> dict[str, Tensor]:
        return {}


@dataclass(frozen=True)
class Fitting:
    """What a fit is handed."""

    arena: Arena
    data: Dataset | None = None
    """What its `collection` asked for."""
    earlier: Product | None = None
    """Of its `earlier` stage."""
    monitor: Monitor = field(default_factory=Unwatched)


class Stage(Settings):
    """Something that is fitted and stored. It is fitted again only if its own settings or its inputs change."""

    version: ClassVar[int] = 1
    shared_as: ClassVar[str] = ""
    """Its name in the store, if whatever needs it is to share one fit."""

    def collection(self) -> "Collection | None":
        return None

    def earlier(self) -> "Stage | None":
        """A stage that is fitted first, on the same data."""
        return None

    def seconds(self, pixels: bool, models: int) -> float:
        """A rough time for `fit` on one slow core."""
        raise NotImplementedError

    def fit(self, fitting: Fitting) -> Product:
        raise NotImplementedError


class Learned(Attack, Stage):
    """An attack that is fitted for a threat and for the policies that it allows, on fitting seeds."""

    load: str | None = None
    """Apply the fitted attack in this folder, relative to the suite file, and fit nothing."""

    @model_validator(mode="after")
    def _loaded_whole(self) -> Self:
        if self.load is not None and (changed := self.model_fields_set - {"load"}):
            raise ValueError(f"a loaded attack has its settings in its folder; leave out `{min(changed)}` or `load`")
        return self

    @property
    def requires(self) -> Set[str]:
        collection = self.collection()
        collectors = collection.attackers if collection else ()
        return frozenset(self.needs).union(*(named.attack.requires for named in collectors))

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        """With every open setting filled in, for these observations and for what all the models offer."""
        return self

    def attacker(self, product: Product, arena: Arena) -> Attacker:
        raise NotImplementedError


def filled(settings: Settings, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults for those settings that were left open."""
    return {key: value for key, value in defaults.items() if getattr(settings, key) is None}
