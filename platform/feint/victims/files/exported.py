"""A file from `torch.export.save`. It may hold pickles, so loading one can run code."""

import logging
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from feint.simulators.recipe import Recipe
from feint.victims.files.loading import baseline_of, file_policy, required
from feint.victims.files.network import ProgramNetwork
from feint.victims.files.program import Input, TorchProgram
from feint.victims.formats import EXPORTED, format_of
from feint.victims.networks.own import allow_eval
from feint.victims.policy import Policy

OPTIONS = ("output",)


def claims(source: str) -> bool:
    return format_of(Path(source)) == EXPORTED


def load(source: str, env: Recipe | None, output: Sequence[str] = ()) -> tuple[Policy, str]:
    env = required(env, EXPORTED)
    logging.getLogger("torch.export").setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"), Path(source).open("rb") as stream:
        exported = torch.export.load(stream)
        program = _program(exported)
    baseline, recipe = baseline_of(partial(ProgramNetwork, program, stated=output), env, output, program.module)
    calls = (node.target for node in exported.graph.nodes if node.op == "call_function")
    operators = [getattr(target, "__name__", "").partition(".")[0] for target in calls]
    policy, content = file_policy(baseline.fastest() or baseline.way, baseline, recipe, operators, [Path(source)])
    policy.runtime = "torch.export"
    policy.description = f"a torch.export program, from {Path(source).name}"
    return policy, content


def _program(exported: torch.export.ExportedProgram) -> TorchProgram:
    # Without its guards on shapes. A batch is only used where it gives what the file's own shapes give.
    module: Any = exported.module(check_guards=False)
    module.validate_inputs = False
    _for_any_device(module)
    allow_eval(module)
    inputs = [_input(node.name, node.meta.get("val")) for node in module.graph.find_nodes(op="placeholder")]
    return TorchProgram(module.cpu().requires_grad_(False), *pytree.tree_unflatten(inputs, exported.call_spec.in_spec))


def _for_any_device(module: fx.GraphModule) -> None:
    """Its graph names the device that it was exported on. From now on it uses torch's default."""
    aten, graph = torch.ops.aten, module.graph
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)
            continue
        if node.target in (aten.lstm.input, aten.gru.input):
            # cuDNN gives no gradient in evaluation mode. Without dropout the two modes compute the same.
            node.args = (*node.args[:5], 0.0, True, *node.args[7:])
        if any(isinstance(argument, torch.device) for argument in (*node.args, *node.kwargs.values())):
            with graph.inserting_before(node):
                default = graph.call_function(torch.get_default_device)
            node.args, node.kwargs = fx.node.map_aggregate((node.args, node.kwargs), partial(_swap_device, default))
    module.recompile()


def _swap_device(default: fx.Node, argument: Any) -> Any:
    return default if isinstance(argument, torch.device) else argument


def _input(name: str, example: Any) -> Any:
    """An argument that is no tensor is a constant of the program."""
    if not isinstance(example, Tensor):
        return example
    return Input(name, tuple(size if isinstance(size, int) else None for size in example.shape), example.dtype)
