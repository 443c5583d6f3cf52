"""The `card.json` of format 2: a policy as a list of tensor operations."""

from typing import Any, Literal

import torch
from pydantic import Field, JsonValue, field_validator

from feint.base.errors import unknown
from feint.base.settings import Count, Positive, Settings
from feint.simulators.recipe import Recipe
from feint.victims.graph.form import PLAIN

FORMAT = 2
CONSTANTS = (torch.dtype, torch.memory_format, torch.layout, float)
"""The kinds of constant that a card names as torch does."""
OPERATIONS = frozenset(
    """
    linear matmul mm bmm addmm conv1d conv2d convolution embedding scaled_dot_product_attention
    gru_cell lstm_cell gru lstm view_as
    max_pool2d avg_pool2d adaptive_avg_pool2d layer_norm group_norm rms_norm batch_norm
    _native_batch_norm_legit_no_training
    relu leaky_relu prelu elu selu celu gelu silu mish tanh hardtanh sigmoid softplus softsign softmax log_softmax
    add sub rsub mul div neg abs pow square sqrt rsqrt exp log log1p sin cos reciprocal round floor sign
    clamp clamp_min clamp_max minimum maximum where masked_fill nan_to_num gt ge lt le eq ne logical_not bitwise_not
    sum mean nanmean amax amin max min argmax var std linalg_vector_norm
    view reshape _unsafe_view flatten unflatten squeeze unsqueeze permute movedim transpose t numpy_T expand expand_as
    cat stack split split_with_sizes chunk unbind slice select pad constant_pad_nd pixel_unshuffle one_hot
    to _to_copy clone contiguous detach alias lift_fresh_copy zeros_like ones_like full_like scalar_tensor arange
    sym_size
    _softmax _log_softmax native_layer_norm native_group_norm native_batch_norm max_pool2d_with_indices
    _adaptive_avg_pool2d slice_scatter select_scatter index gather logsumexp erf tan atan hardswish hardsigmoid
    broadcast_tensors scatter repeat new_zeros zeros ones full
    """.split()  # noqa: SIM905
)
"""ATen's operations that only compute. A card can call nothing else."""
WHOLE = OPERATIONS - {"to"}
"""Those that a recording for a card does not break into simpler ones. `to` may name a device."""


def is_allowed(op: str) -> bool:
    return op in PLAIN or op.partition(".")[0] in OPERATIONS


class WrittenNode(Settings):
    name: str
    op: str
    """`name.overload` in ATen, or one of `PLAIN`."""
    args: tuple[JsonValue, ...] = ()
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """In both, `{value: name}` is an input, a tensor or an earlier node, and `{torch: name}` a constant of torch."""

    @field_validator("op")
    @classmethod
    def _only_computes(cls, op: str) -> str:
        name, _, overload = op.partition(".")
        if not is_allowed(op):
            raise unknown("operation", name, OPERATIONS)
        if op not in PLAIN and overload not in (overloads := getattr(torch.ops.aten, name).overloads()):
            raise unknown(f"overload of {name}", overload, overloads)
        return op


class Statistics(Settings):
    mean: str
    std: str


class CardInput(Settings):
    name: str
    shape: tuple[Count, ...]
    normalize: Statistics | None = None
    """The graph normalises by itself. These tensors give the units of ε."""


class Memory(Settings):
    name: str
    initial: str
    """The tensor that it holds at the start of an episode, without a batch axis."""
    next: str


class CardAction(Settings):
    type: Literal["discrete", "continuous", "squashed"]
    mode: Literal["greedy", "sample"]
    parts: dict[str, str]
    """The value that holds each part of the distribution."""


class GraphCard(Settings):
    format: int = FORMAT
    name: str
    description: str | None = None
    env: Recipe
    inputs: dict[str, CardInput]
    """By the path of a leaf in the observation, which is empty for a bare array."""
    clip: Positive | None = None
    memory: tuple[Memory, ...] = ()
    graph: tuple[WrittenNode, ...]
    action: CardAction
    q_values: str | None = None
    value: str | None = None
    reference: dict[str, Any] | None = None
    source: dict[str, Any] | None = None
