"""Writes any policy as a card, by tracing what it computes."""

import dataclasses
import logging
import math
import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

from feint.base.attempts import writing_to
from feint.base.errors import InputError, brief
from feint.base.temporary import owner_of, remove_abandoned, temporary_folder
from feint.base.trees import Tree, leaves, replace, tree_map
from feint.victims import card
from feint.victims.graph.module import CONSTANTS, DISTRIBUTIONS
from feint.victims.graph.schema import PLAIN, GraphCard, is_allowed
from feint.victims.inspection import first_decision, inspect_policy, probes
from feint.victims.policy import Decision, Policy

PROBES, _TRACED = 256, 7
_REMEDY = "share it as it is, or as file.py:function"


def _outputs(decision: Decision) -> dict[str, Tensor]:
    found = {part.name: getattr(decision.actions, part.name) for part in dataclasses.fields(decision.actions)}
    found |= {"q_values": decision.q_values, "value": decision.value}
    found |= {f"memory {index}": held for index, held in enumerate(leaves(decision.memory).values())}
    return {name: tensor for name, tensor in found.items() if tensor is not None}


class _Traced(nn.Module):
    def __init__(self, policy: Policy, inputs: tuple[Tree, Tree]) -> None:
        super().__init__()
        self.policy = policy
        paths = list(leaves(inputs))
        self._trees = lambda arrays: replace(inputs, dict(zip(paths, arrays, strict=True)))

    def forward(self, arrays: list[Tensor]) -> list[Tensor]:
        return list(_outputs(self.policy(*self._trees(arrays))).values())


def _trace(policy: Policy, observation: Tree) -> torch.export.ExportedProgram:
    """For a batch of any size."""
    logging.getLogger("torch").setLevel(logging.CRITICAL)
    try:
        with suppress(torch._dynamo.exc.UserError):
            return _exported(policy, observation, _TRACED, dynamic=True)
        program = _exported(policy, observation, _TRACED, dynamic=False)
        _free_batch(program, _exported(policy, observation, _TRACED + 1, dynamic=False))
        return program
    except Exception as error:
        raise InputError(f"is no fixed sequence of torch operations ({brief(error)[:150]}); {_REMEDY}") from error


def _exported(policy: Policy, observation: Tree, rows: int, dynamic: bool) -> torch.export.ExportedProgram:
    inputs = tree_map(lambda x: x[:rows], observation), policy.initial_memory(rows)
    arrays = [leaf.clone() for leaf in leaves(inputs).values()]
    batch = [{0: torch.export.Dim.DYNAMIC} if dynamic else None for _ in arrays]
    with warnings.catch_warnings(action="ignore"):
        return torch.export.export(_Traced(policy, inputs), (arrays,), dynamic_shapes=(batch,)).run_decompositions({})


def _free_batch(program: torch.export.ExportedProgram, larger: torch.export.ExportedProgram) -> None:
    """Some of torch's rules fix the batch as they are traced. A trace with one more row shows which numbers hold it."""
    graph = program.graph
    nodes = list(program.graph.nodes)
    if len(nodes) != len(larger.graph.nodes):
        raise ValueError("it takes one observation at a time")
    first_input = next(node for node in nodes if node.name == program.graph_signature.user_inputs[0])

    def freed(ours: Any, theirs: Any) -> Any:
        if type(ours) is not int or ours == theirs:
            return ours
        rows = graph.call_function(torch.ops.aten.sym_size.int, (first_input, 0))
        return graph.call_function(operator.mul, (rows, theirs - ours))

    for node, twin in zip(nodes, larger.graph.nodes, strict=True):
        with graph.inserting_before(node):
            node.args = pytree.tree_map(freed, node.args, twin.args)


def _written(argument: Any) -> Any:
    if isinstance(argument, fx.Node):
        return {"value": argument.name}
    if isinstance(argument, list | tuple):
        return [_written(item) for item in argument]
    if isinstance(argument, CONSTANTS) and not (isinstance(argument, float) and math.isfinite(argument)):
        return {"torch": str(argument).removeprefix("torch.")}
    return None if isinstance(argument, torch.device) else argument


def _node(node: fx.Node) -> dict[str, Any]:
    plain = (name for name, function in PLAIN.items() if node.target is function)
    op = next(plain, str(node.target).removeprefix("aten."))
    if not is_allowed(op):
        raise InputError(f"it uses the operation {op}, which a card cannot hold; {_REMEDY}")
    return {
        "name": node.name,
        "op": op,
        "args": _written(node.args),
        "kwargs": {key: _written(x) for key, x in node.kwargs.items()},
    }


def _needed(outputs: list[fx.Node]) -> set[fx.Node]:
    """This leaves out the tracer's assertions, and weights that only training used."""
    needed = set()
    waiting = list(outputs)
    while waiting:
        node = waiting.pop()
        if node not in needed:
            needed.add(node)
            waiting += node.all_input_nodes
    return needed


def card_of(policy: Policy, observation: Tree, name: str) -> tuple[GraphCard, dict[str, Tensor]]:
    decision = first_decision(policy, observation)
    program = _trace(policy, observation)
    results: Any = program.graph.output_node().args[0]
    outputs = dict(zip(_outputs(decision), results, strict=True))
    needed = _needed(list(outputs.values()))
    weights = {**program.state_dict, **program.constants}
    wanted = {node.name for node in needed}
    specs = program.graph_signature.input_specs
    tensors = {
        spec.arg.name: weights[spec.target].detach().clone()
        for spec in specs
        if spec.target and spec.arg.name in wanted
    }
    names = {part: node.name for part, node in outputs.items()}
    given = program.graph_signature.user_inputs
    count = len(leaves(observation))
    memory = []
    for index, (held, initial) in enumerate(zip(given[count:], leaves(policy.initial_memory(1)).values(), strict=True)):
        tensors[f"{held}.initial"] = initial[0].clone()
        memory.append({"name": held, "initial": f"{held}.initial", "next": names.pop(f"memory {index}")})
    inputs: dict[str, dict[str, Any]] = {
        path: {"name": own, "shape": leaf.shape[1:]}
        for (path, leaf), own in zip(leaves(observation).items(), given[:count], strict=True)
    }
    if stats := policy.normalizer:
        for path, mean in leaves(stats.mean).items():
            both = inputs[path]["normalize"] = {part: f"{inputs[path]['name']}.{part}" for part in ("mean", "std")}
            tensors |= {both["mean"]: mean.clone(), both["std"]: leaves(stats.std)[path].clone()}
    kind = next(kind for kind, distribution in DISTRIBUTIONS.items() if type(decision.actions) is distribution)
    reference = next(iter(policy.references), None)
    made = {
        "name": name,
        "description": policy.description,
        "env": policy.recipe.model_copy(update={"id": policy.recipe.name}),
        "inputs": inputs,
        "clip": stats and stats.clip,
        "memory": memory,
        "graph": [_node(node) for node in program.graph.nodes if node in needed and node.op != "placeholder"],
        "q_values": names.pop("q_values", None),
        "value": names.pop("value", None),
        "action": {"type": kind, "mode": policy.action_mode, "parts": names},
        "reference": reference and {"returns": [reference.mean_return], "protocol": reference.source},
    }
    return GraphCard.parse(made), tensors


def traced_card(policy: Policy) -> tuple[GraphCard, dict[str, Tensor]]:
    return card_of(policy, probes(policy.recipe, 16), f"{policy.description} on {policy.recipe.name}")


def export(policy: Policy, folder: Path) -> None:
    """Nothing is left behind unless the card, read back, computes what the policy does."""
    taken = InputError(f"--out: {folder} exists, and is not an empty folder; choose another")
    if folder.exists() and (not folder.is_dir() or not all(owner_of(entry.name) for entry in folder.iterdir())):
        raise taken
    for warning in inspect_policy(policy).warnings:
        raise InputError(f"{warning}; a card would hide that, so mend it first")
    observation = probes(policy.recipe, PROBES)
    traced, tensors = card_of(policy, observation, folder.resolve().name)
    with writing_to(folder), _draft_in(folder) as draft:
        card.write_card(draft, traced, tensors)
        _check_copy(card.load(str(draft), policy.recipe)[0], policy, observation)
        try:
            # Of two exports into one folder, only one gets past this.
            (folder / card.WEIGHTS).touch(exist_ok=False)
        except FileExistsError:
            raise taken from None
        for name in (card.WEIGHTS, card.CARD):
            (draft / name).replace(folder / name)


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    """On the same disk, so that its files arrive whole. A folder that was made for nothing is removed again."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    try:
        with temporary_folder(folder) as draft:
            yield draft
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _check_copy(copy: Policy, policy: Policy, observation: Tree) -> None:
    for batch in (observation, tree_map(lambda x: x[:1], observation)):
        ours, theirs = (_outputs(first_decision(each, batch)) for each in (copy, policy))
        if not all(torch.allclose(ours[part], theirs[part], 1e-4, 1e-4) for part in theirs):
            raise InputError(f"its trace gives other outputs, so it has state or chance of its own; {_REMEDY}")
