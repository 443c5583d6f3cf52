"""How a suite names its metric."""

from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, PlainValidator

from feint.base.errors import InputError
from feint.base.settings import Keyword, Name, Settings
from feint.metrics import LENGTH, RETURN, SUCCESS, Metric
from feint.metrics.info import Info, Reduction

_NAMED = {metric.name: metric for metric in (RETURN, SUCCESS, LENGTH)}


class FromInfo(Settings):
    """A number or a flag that the environment gives in `info`."""

    info: Name
    """Its key, dotted where dicts are nested."""
    reduce: Annotated[Reduction, Keyword] = "sum"
    """How the steps of an episode make one number: `sum`, `mean`, `max`, `min`, `last`, or `any` for a flag."""
    worse: Annotated[Literal["low", "high"], Keyword]
    """`high` for a cost or a crash, and `low` for a gain."""


def metric_of(written: Any) -> Metric:
    if isinstance(written, Metric):
        return written
    if isinstance(written, dict):
        chosen = FromInfo.parse(written)
        return Info(name=chosen.info, worse=chosen.worse, reduce=chosen.reduce)
    name = str(written).strip().lower()
    if name not in _NAMED:
        raise InputError(
            f"unknown metric {written!r:.60}; choose from {', '.join(_NAMED)}, or name a key of the environment's "
            "info, as in {info: power, reduce: sum, worse: high}"
        )
    return _NAMED[name]


MetricChoice = Annotated[Metric, PlainValidator(metric_of), PlainSerializer(lambda metric: metric.written())]
