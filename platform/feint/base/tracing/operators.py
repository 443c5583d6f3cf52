"""torch's operators as NumPy expressions. Any that is not listed is called in torch, at about twice the cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

ROWS = 251
"""Of the batch that is recorded. It is a prime, so a size that it divides is taken to be a multiple of the batch."""

_ARITHMETIC = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "rsub": "{1} - {0}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "np.abs({0})",
    "sign": "np.sign({0})",
    "sgn": "np.sign({0})",
    "exp": "np.exp({0})",
    "log": "np.log({0})",
    "sqrt": "np.sqrt({0})",
    "tanh": "np.tanh({0})",
    "relu": "np.maximum({0}, {zero})",
    "maximum": "np.maximum({0}, {1})",
    "minimum": "np.minimum({0}, {1})",
    "clamp_min": "np.maximum({0}, {1})",
    "clamp_max": "np.minimum({0}, {1})",
    "nextafter": "np.nextafter({0}, {1})",
    "tanh_backward": "{0} * ({one} - {1} * {1})",
    "threshold_backward": "{0} * ({1} > {2})",
    "mm": "np.dot({0}, {1})",
    "addmm": "np.dot({1}, {2}) + {0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_not": "~{0}",
    "logical_and": "np.logical_and({0}, {1})",
    "_to_copy": "{0}",
    "clone": "{0}",
}
"""Their operands are first cast to the dtype of the result."""
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_REDUCTIONS = {"sum": "add", "amax": "maximum", "amin": "minimum", "any": "logical_or", "all": "logical_and"}
_RESHAPES = {"view", "_unsafe_view", "unsqueeze", "squeeze"}
_FILLS = {"zeros_like": 0, "ones_like": 1, "new_zeros": 0, "new_ones": 1}


@dataclass(frozen=True)
class Value:
    """A tensor in a record. It prints as its name."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype

    def __repr__(self) -> str:
        return self.name


def in_torch(array: Any) -> Tensor:
    return torch.from_numpy(np.asarray(array))


def in_numpy(result: Any) -> Any:
    if isinstance(result, Tensor):
        return result.numpy()
    return [None if part is None else part.numpy() for part in result]


def expression_of(
    operator: Any, operands: list[Any], options: dict[str, Any], result: Any, constant: Callable[[Any], str]
) -> str:
    """In it, `n` is the size of the batch. `constant` names an object that the expression needs."""
    name = operator.overloadpacket.__name__
    if isinstance(result, Tensor):
        given = dict(zip((argument.name for argument in operator._schema.arguments), operands, strict=False)) | options
        if found := _elementwise(name, given, result.dtype) or _structural(name, given, result):
            return found

    def written(argument: Any) -> str:
        if isinstance(argument, Value):
            return f"in_torch({argument})"
        if isinstance(argument, list):
            return f"[{', '.join(map(written, argument))}]"
        if isinstance(argument, float):
            return f"float('{argument}')"
        return _size(argument) if argument is None or isinstance(argument, int) else _named(argument, constant)

    arguments = [*map(written, operands), *(f"{key}={written(option)}" for key, option in options.items())]
    unpacking = "[0]" if not isinstance(result, Tensor) and len(result) == 1 else ""
    return f"in_numpy(torch.ops.{operator}({', '.join(arguments)})){unpacking}"


def _named(argument: Any, constant: Callable[[Any], str]) -> str:
    return str(argument) if isinstance(argument, torch.dtype | torch.layout) else constant(argument)


def _elementwise(name: str, given: dict[str, Any], dtype: torch.dtype) -> str | None:
    first, *others = given.values()
    if name in _COMPARISONS:
        common = torch.result_type(*map(_stand_in, given.values()))
        return f"{_cast(first, common)} {_COMPARISONS[name]} {_cast(others[0], common)}"
    if name == "where":
        return f"np.where({first}, {_cast(others[0], dtype)}, {_cast(others[1], dtype)})"
    if name == "masked_fill":
        return f"np.where({given['mask']}, {_cast(given['value'], dtype)}, {first})"
    if name == "clamp":
        text = _cast(first, dtype)
        for function, bound in (("maximum", given.get("min")), ("minimum", given.get("max"))):
            text = text if bound is None else f"np.{function}({text}, {_cast(bound, dtype)})"
        return text
    if name not in _ARITHMETIC or given.get("rounding_mode") or given.get("beta", 1) != 1:
        return None
    operands = [_cast(x, dtype) for key, x in given.items() if key != "alpha" and isinstance(x, Value | int | float)]
    if given.get("alpha", 1) != 1:
        if name not in ("add", "sub"):
            return None
        operands[1] = f"{operands[1]} * {_cast(given['alpha'], dtype)}"
    return _ARITHMETIC[name].format(*operands, zero=_cast(0, dtype), one=_cast(1, dtype))


def _structural(name: str, given: dict[str, Any], result: Tensor) -> str | None:
    first = next(iter(given.values()))
    shape = f"({''.join(f'{_size(size)}, ' for size in result.shape)})"
    if name in _RESHAPES and "dtype" not in given:
        return f"{first}.reshape({shape})"
    if name in _FILLS:
        return f"np.full({shape}, {_cast(_FILLS[name], result.dtype)})"
    if name == "expand":
        return f"np.full({shape}, {first})"
    if name == "t":
        return f"np.ascontiguousarray({first}.T)"
    if name in _REDUCTIONS and result.dtype == first.dtype:
        axes = tuple(np.ravel(given["dim"]).tolist()) if given.get("dim") not in (None, []) else None
        return f"np.{_REDUCTIONS[name]}.reduce({first}, {axes}, keepdims={given.get('keepdim', False)})"
    if name == "argmax":
        return f"{first}.argmax({given.get('dim')}, keepdims={given.get('keepdim', False)})"
    if name == "select":
        return f"{first}[{':, ' * (given['dim'] % len(first.shape))}{given['index']}]"
    if name == "stack" and len(first) == 1:
        return f"{first[0]}.reshape({shape})"
    if name == "cat" and all(len(part.shape) == result.ndim for part in first):
        return f"np.concatenate([{', '.join(_cast(part, result.dtype) for part in first)}], {given.get('dim', 0)})"
    return None


def _size(number: int | None) -> str:
    return f"{number // ROWS} * n" if type(number) is int and number and number % ROWS == 0 else str(number)


def _cast(operand: Value | float, dtype: torch.dtype) -> str:
    """torch and NumPy promote by different rules, so neither is left to."""
    kind = f"np.{str(dtype).removeprefix('torch.')}"
    if isinstance(operand, Value):
        return operand.name if operand.dtype == dtype else f"{operand}.astype({kind})"
    return f"<{kind} {operand}>"


def _stand_in(operand: Value | float) -> Any:
    """It promotes as the operand does."""
    if not isinstance(operand, Value):
        return operand
    return torch.empty([1] if operand.shape else [], dtype=operand.dtype)
