"""A file from `torch.jit.save`. It is a program, so loading one runs code."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces

from feint.base.errors import InputError
from feint.base.trees import Tree, leaves
from feint.simulators import spaces_of
from feint.simulators.masks import is_mask_name
from feint.simulators.recipe import Recipe
from feint.simulators.wrappers import OBSERVATION
from feint.victims.files.feeds import own_paths
from feint.victims.files.loading import baseline_of, file_policy, required
from feint.victims.files.network import ProgramNetwork
from feint.victims.files.program import Input, TorchProgram
from feint.victims.files.side_inputs import is_noise_name, switch_of
from feint.victims.formats import TORCHSCRIPT, format_of
from feint.victims.networks.network import Network
from feint.victims.networks.own import ModuleNetwork, is_memory_name
from feint.victims.policy import Policy

OPTIONS = ("output",)
_MOST_GUESSES = 27


def claims(source: str) -> bool:
    return format_of(Path(source)) == TORCHSCRIPT


def load(source: str, env: Recipe | None, output: Sequence[str] = ()) -> tuple[Policy, str]:
    env = required(env, TORCHSCRIPT)
    with warnings.catch_warnings(action="ignore"), Path(source).open("rb") as stream:
        module = torch.jit.load(stream, map_location="cpu").eval()
    if not hasattr(module, "forward"):
        raise InputError(f"it is {TORCHSCRIPT} with no `forward`; call its method in a file.py:function")
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    baseline, recipe = baseline_of(partial(_network, module, stated=output), env, output, module)
    # A graph can move to a GPU, which the program itself often cannot.
    way = baseline.fastest(graph_first=True) or baseline.way
    policy, content = file_policy(way, baseline, recipe, list(_operators(module.inlined_graph)), [Path(source)])
    policy.runtime = "TorchScript"
    policy.description = f"TorchScript, from {Path(source).name}"
    return policy, content


def _operators(block: Any) -> Iterator[str]:
    for node in block.nodes():
        yield node.kind().removeprefix("aten::")
        for inner in node.blocks():
            yield from _operators(inner)


def _network(module: Any, observations: Tree, recipe: Recipe, stated: Sequence[str]) -> Network:
    """TorchScript does not record the shapes of its inputs, so the likely ones are tried."""
    floats = {weight.dtype for weight in module.parameters() if weight.is_floating_point()}
    dtype = floats.pop() if len(floats) == 1 else torch.float32
    arguments = module.forward.schema.arguments[1:]
    if len(arguments) > 1 and isinstance(arguments[1].type, torch.OptionalType) and is_memory_name(arguments[1].name):
        return ModuleNetwork(module, dtype, memory_at=stated.index("memory") if "memory" in stated else -1)
    failures = []
    for parts in _observation_inputs(observations, recipe, dtype):
        given = _observation_arguments(arguments, parts)
        for others in _other_arguments(module, [each for each in arguments if each.name not in given], recipe, dtype):
            try:
                network = ProgramNetwork(TorchProgram(module, (), given | others), observations, recipe, stated)
            except InputError as error:
                failures.append(error)
                continue
            # Flags were only a guess for a mask.
            if all(memory.dtype != torch.bool for memory in network.initial):
                return network
    raise next((error for error in failures if "`output`" in str(error)), failures[0])


def _observation_inputs(observations: Tree, recipe: Recipe, dtype: torch.dtype) -> Iterator[dict[str, Input]]:
    """As a batch; with the channels of images first; and without a batch."""
    own = own_paths(list(leaves(observations)), recipe)
    found = {own[path]: leaf for path, leaf in leaves(observations).items()}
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


def _observation_arguments(arguments: Sequence[Any], parts: dict[str, Input]) -> dict[str, Any]:
    """The observation is the first argument, or one for each of its keys. A mask may be any later argument."""
    names = [argument.name for argument in arguments]
    kind = arguments[0].type if arguments else None
    if not isinstance(kind, torch.DictType) and len(parts) > 1:
        parts = {path: part for path, part in parts.items() if not is_mask_name(path)} or parts
    if all(path in names for path in parts):
        given: dict[str, Any] = dict(parts)
    elif isinstance(kind, torch.DictType):
        given = {names[0]: {path or OBSERVATION: part for path, part in parts.items()}}
    elif isinstance(kind, torch.TupleType):
        given = {names[0]: tuple(parts.values())}
    elif len(parts) <= len(names) and (len(parts) == 1 or all(path.isdigit() for path in parts)):
        given = dict(zip(names, parts.values(), strict=False))
    else:
        raise InputError(
            f"it takes ({', '.join(names)}), and the observation has {', '.join(parts) or 'one array'}; export it to "
            "take a dict, or with the observation's keys as the names of its arguments"
        )
    return given


def _other_arguments(module: Any, arguments: Sequence[Any], recipe: Recipe, dtype: torch.dtype) -> list[dict[str, Any]]:
    """Guesses, the likeliest first. A tensor is a memory, or has a number for each action as a mask or noise does."""
    size = spaces.flatdim(spaces_of(recipe)[1])
    per_action = [Input("", (1, size), dtype), Input("", (1, size), torch.bool)]
    by_shape = []
    for shape in _memory_shapes(module):
        guesses = {
            each.name: values for each in arguments if (values := _guesses(each, Input("", shape, dtype), per_action))
        }
        combinations = itertools.islice(itertools.product(*guesses.values()), _MOST_GUESSES)
        by_shape.append([dict(zip(guesses, values, strict=True)) for values in combinations])
    ordered = itertools.chain.from_iterable(zip(*by_shape, strict=True))
    return list({repr(guess): guess for guess in ordered}.values())


def _guesses(argument: Any, memory: Input, per_action: Sequence[Input]) -> list[Any]:
    """Nothing where its default will do."""
    name, kind = argument.name, argument.type
    is_tensor = isinstance(kind, torch.TensorType)
    if name == "deterministic" and not is_tensor:
        return [True]
    sized = [guess._replace(name=name) for guess in per_action]
    may_be_tensor = is_tensor or kind == torch.OptionalType.ofTensor()
    if may_be_tensor and (is_mask_name(name) or (is_noise_name(name) and not argument.has_default_value())):
        return [*sized, None] if argument.has_default_value() else sized
    if argument.has_default_value():
        return []
    switch = Input(name, (1,), torch.float32)
    if is_tensor and switch_of(switch) is not None:
        return [switch]
    return [_memory(name, kind, memory), *(sized if is_tensor else ())]


def _memory(name: str, kind: Any, memory: Input) -> Any:
    if isinstance(kind, torch.TensorType):
        return memory._replace(name=name)
    if isinstance(kind, torch.TupleType):
        return tuple(_memory(f"{name}.{index}", part, memory) for index, part in enumerate(kind.elements()))
    raise InputError(f"it needs the argument `{name}`, of type {kind}; pass that in a file.py:function")
