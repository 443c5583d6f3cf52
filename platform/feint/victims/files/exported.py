"""A file from `torch.export.save`. It may hold pickles, so loading one can run code."""

import logging
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from feint.simulators.recipe import Recipe
from feint.victims.files.loading import file_policy, fitted, required, with_digest
from feint.victims.files.network import ProgramNetwork
from feint.victims.files.program import Input, Program
from feint.victims.formats import EXPORTED, format_of
from feint.victims.networks.attributes import with_changing_attributes
from feint.victims.networks.batching import Recording
from feint.victims.networks.network import Outputs, named_outputs
from feint.victims.networks.own import allow_eval
from feint.victims.networks.reading import step_of
from feint.victims.networks.tracing import for_any_device
from feint.victims.policy import Policy

OPTIONS = ("output",)


def claims(source: str) -> bool:
    return format_of(Path(source)) == EXPORTED


def load(source: str, env: Recipe | None, output: Sequence[str] = ()) -> tuple[Policy, str]:
    env = required(env, EXPORTED)
    logging.getLogger("torch.export").setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"), Path(source).open("rb") as stream:
        exported = torch.export.load(stream)
        program = _Exported(exported)
    network, observations, recipe = fitted(partial(ProgramNetwork, program, stated=output), env)
    step = step_of(with_changing_attributes(network, program.module, observations), observations, recipe, output, None)
    recording = Recording(step, observations)
    calls = (node.target for node in exported.graph.nodes if node.op == "call_function")
    operators = [getattr(target, "__name__", "").partition(".")[0] for target in calls]
    policy = file_policy(recording.fastest(step, "last") or recording.way, step, recording, recipe, operators)
    policy.description = f"a torch.export program, from {Path(source).name}"
    return with_digest(policy, step, [Path(source)])


class _Exported(Program):
    def __init__(self, exported: torch.export.ExportedProgram) -> None:
        super().__init__()
        # Without its guards on shapes. A batch is only used where it gives what the file's own shapes give.
        module: Any = exported.module(check_guards=False)
        module.validate_inputs = False
        self.module = for_any_device(module).cpu()
        allow_eval(module)
        module.requires_grad_(False)
        placeholders = module.graph.find_nodes(op="placeholder")
        self._leaves = [_input(node.name, node.meta.get("val")) for node in placeholders]
        self._structure = exported.call_spec.in_spec
        self.inputs = [leaf for leaf in self._leaves if isinstance(leaf, Input)]

    def forward(self, arrays: Sequence[Tensor]) -> Outputs:
        given = iter(arrays)
        found = [next(given) if isinstance(leaf, Input) else leaf for leaf in self._leaves]
        arguments, keywords = pytree.tree_unflatten(found, self._structure)
        return named_outputs(self.module(*arguments, **keywords))


def _input(name: str, example: Any) -> Any:
    """An argument that is no tensor is a constant of the program."""
    if not isinstance(example, Tensor):
        return example
    return Input(name, tuple(size if isinstance(size, int) else None for size in example.shape), example.dtype)
