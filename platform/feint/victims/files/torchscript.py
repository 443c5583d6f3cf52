"""A file from `torch.jit.save`. It is a program, so loading one runs code."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from feint.base.errors import InputError
from feint.base.trees import Tree, leaves
from feint.envs.recipe import Recipe
from feint.victims.files.loading import file_policy, observations_for, with_digest
from feint.victims.files.program import Input, Program, ProgramNetwork, is_reset_flag
from feint.victims.formats import TORCHSCRIPT, format_of
from feint.victims.networks.attributes import with_changing_attributes
from feint.victims.networks.batching import Recording
from feint.victims.networks.network import Network, Outputs, named_outputs
from feint.victims.networks.own import ModuleNetwork, is_memory_name
from feint.victims.networks.policy import step_of
from feint.victims.policy import Policy

OPTIONS = ("output",)


def claims(source: str) -> bool:
    return format_of(Path(source)) == TORCHSCRIPT


def load(source: str, env: Recipe | None, output: Sequence[str] = ()) -> tuple[Policy, str]:
    recipe, observations = observations_for(env, TORCHSCRIPT)
    with warnings.catch_warnings(action="ignore"), Path(source).open("rb") as stream:
        module = torch.jit.load(stream, map_location="cpu").eval()
    if not hasattr(module, "forward"):
        raise InputError(f"it is {TORCHSCRIPT} with no `forward`; call its method in a file.py:function")
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    network = with_changing_attributes(_network(module, observations, recipe, output), module, observations)
    step = step_of(network, observations, recipe, output, None)
    recording = Recording(step, observations)
    # A trace can move to a GPU and be written as a card, which the program itself often cannot.
    way = recording.fastest(step, "first") or recording.way
    policy = file_policy(way, step, recording, recipe, list(_operators(module.inlined_graph)))
    policy.description = f"TorchScript, from {Path(source).name}"
    return with_digest(policy, step, [Path(source)])


def _operators(block: Any) -> Iterator[str]:
    for node in block.nodes():
        yield node.kind().removeprefix("aten::")
        for inner in node.blocks():
            yield from _operators(inner)


class _Scripted(Program):
    def __init__(self, module: Any, arguments: dict[str, Any]) -> None:
        """`arguments` has an `Input` wherever a tensor goes."""
        super().__init__()
        self.module = module
        self._leaves, self._structure = pytree.tree_flatten(arguments, lambda leaf: isinstance(leaf, Input))
        self.inputs = [leaf for leaf in self._leaves if isinstance(leaf, Input)]

    def forward(self, arrays: Sequence[Tensor]) -> Outputs:
        given = iter(arrays)
        found = [next(given) if isinstance(leaf, Input) else leaf for leaf in self._leaves]
        with torch.jit.optimized_execution(False):
            return named_outputs(self.module(**pytree.tree_unflatten(found, self._structure)))


def _network(module: Any, observations: Tree, recipe: Recipe, stated: Sequence[str]) -> Network:
    """TorchScript does not record the shapes of its inputs, so the likely ones are tried."""
    floats = {weight.dtype for weight in module.parameters() if weight.is_floating_point()}
    dtype = floats.pop() if len(floats) == 1 else torch.float32
    arguments = module.forward.schema.arguments[1:]
    if len(arguments) > 1 and isinstance(arguments[1].type, torch.OptionalType) and is_memory_name(arguments[1].name):
        return ModuleNetwork(module, dtype, memory_at=stated.index("memory") if "memory" in stated else -1)
    failures = []
    for parts in _observation_inputs(observations, dtype):
        for shape in _memory_shapes(module):
            program = _Scripted(module, _arguments(arguments, parts, Input("", shape, dtype)))
            try:
                return ProgramNetwork(program, observations, recipe, stated)
            except InputError as error:
                failures.append(error)
            if not any(given.shape == shape for given in program.inputs):
                break
    raise next((error for error in failures if "`output`" in str(error)), failures[0])


def _observation_inputs(observations: Tree, dtype: torch.dtype) -> Iterator[dict[str, Input]]:
    """As a batch; with the channels of images first; and without a batch."""
    found = leaves(observations)
    batched = {path: (1, *leaf.shape[1:]) for path, leaf in found.items()}
    channels_first = {path: (1, s[3], s[1], s[2]) if len(s) == 4 else s for path, s in batched.items()}
    for shapes in (batched, channels_first, {path: shape[1:] for path, shape in batched.items()}):
        yield {
            path: Input(path or "observation", shape, dtype if found[path].is_floating_point() else found[path].dtype)
            for path, shape in shapes.items()
        }


def _memory_shapes(module: Any) -> list[tuple[int, ...]]:
    """Those of its recurrent layer, or else the width of any of its weights."""
    weights = dict(module.named_parameters())
    recurrent = [tensor for name, tensor in weights.items() if "weight_hh" in name]
    widths = [tensor.shape[-1] for tensor in recurrent] or [size for x in weights.values() for size in x.shape[-2:]]
    widths = list(dict.fromkeys(width for width in widths if width > 1))[:8] or [1]
    layers = dict.fromkeys([len(recurrent) or 1, len(recurrent) // 2 or 1, 1])
    return [shape for width in widths for shape in (*((count, 1, width) for count in layers), (1, width))]


def _arguments(arguments: Sequence[Any], parts: dict[str, Input], memory: Input) -> dict[str, Any]:
    """The observation is the first argument, or one for each of its keys. Any other tensor is taken for memory."""
    names = [argument.name for argument in arguments]
    kind = arguments[0].type if arguments else None
    if all(path in names for path in parts):
        given: dict[str, Any] = dict(parts)
    elif isinstance(kind, torch.DictType):
        given = {names[0]: parts}
    elif isinstance(kind, torch.TupleType):
        given = {names[0]: tuple(parts.values())}
    elif len(parts) <= len(names) and (len(parts) == 1 or all(path.isdigit() for path in parts)):
        given = dict(zip(names, parts.values(), strict=False))
    else:
        raise InputError(
            f"it takes ({', '.join(names)}), and the observation has {', '.join(parts) or 'one array'}; export it to "
            "take a dict, or with the observation's keys as the names of its arguments"
        )
    for argument in arguments:
        if argument.name == "deterministic":
            given[argument.name] = True
        elif argument.name not in given and not argument.has_default_value():
            given[argument.name] = _memory(argument.name, argument.type, memory)
    return given


def _memory(name: str, kind: Any, memory: Input) -> Any:
    if isinstance(kind, torch.TensorType) and is_reset_flag(name):
        return Input(name, (1,), torch.float32)
    if isinstance(kind, torch.TensorType):
        return memory._replace(name=name)
    if isinstance(kind, torch.TupleType):
        return tuple(_memory(f"{name}.{index}", part, memory) for index, part in enumerate(kind.elements()))
    raise InputError(f"it needs the argument `{name}`, of type {kind}; pass that in a file.py:function")
