"""Finds out how a user's module must be called: with what, on how many rows, and with which state."""

import copy
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import torch
from torch import Tensor, fx, nn

from feint.base.errors import InputError, brief
from feint.base.trees import Tree
from feint.simulators import spaces_of
from feint.simulators.custom import PrivateGenerators
from feint.simulators.opaque import give_values
from feint.victims.graph.dependence import keeps_rows_apart, reads_unseen, sources_of
from feint.victims.inspection import probes
from feint.victims.module import ArrayFunction, TorchPolicy
from feint.victims.networks.attributes import WithAttributes, changes, check_names
from feint.victims.networks.batching import Baseline
from feint.victims.networks.network import (
    Findings,
    Network,
    Outputs,
    cast_copy,
    close,
    copied,
    each_row,
    named_outputs,
    played,
    rows_in,
    sliced,
)
from feint.victims.networks.outputs import parameters_of
from feint.victims.networks.policy import PROBES
from feint.victims.networks.pure import StateLayout
from feint.victims.networks.reading import read_network

_MEMORY = r"(?i).*(memory|state|hidden|carry|rnn|lstm|gru).*|h|h_?(x|xs|c|0|in|prev)"


class ModuleNetwork(Network):
    """`module(observation)`, or `module(observation, memory)`, which returns the next memory among its outputs."""

    def __init__(self, module: nn.Module, dtype: torch.dtype, memory_at: int | None = None, memory: Any = None) -> None:
        super().__init__()
        self.module = module
        self._dtype = dtype
        self._memory_at = memory_at
        self.initial = memory

    def forward(self, observation: Tree, state: Any) -> tuple[Outputs, Any]:
        inputs = cast_copy(observation, self._dtype)
        if self._memory_at is None:
            return named_outputs(self.module(inputs)), None
        returned = self.module(inputs, state)
        if isinstance(returned, Mapping) or hasattr(returned, "_asdict"):
            rest = dict(returned) if isinstance(returned, Mapping) else returned._asdict()
            memory = rest.pop(next((key for key in rest if is_memory_name(key)), list(rest)[self._memory_at]))
            return named_outputs(rest), memory
        if not isinstance(returned, tuple | list) or len(returned) < 2:
            raise InputError("the module takes a memory and returns none; return the next one last, after the action")
        others = list(returned)
        memory = others.pop(self._memory_at)
        return named_outputs(others), memory


class TensorFunction(nn.Module):
    """A function of tensors. If it is a module's method, that module is frozen and moved with it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        owner = getattr(function, "__self__", None)
        self.owner = owner if isinstance(owner, nn.Module) else None

    def forward(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def allow_eval(module: nn.Module) -> None:
    """An exported program has its mode built in, and replaces `train` and `eval` with methods that raise."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            vars(part).pop("train", None)
            vars(part).pop("eval", None)


def is_memory_name(name: str) -> bool:
    return re.fullmatch(_MEMORY, name) is not None


def takes_memory(module: nn.Module) -> bool:
    """Whether it needs a second argument, or has one that is named as a memory is."""
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        found = [(argument.name, not argument.has_default_value()) for argument in arguments]
    else:
        function = module.function if isinstance(module, TensorFunction) else module.forward
        parameters = inspect.signature(function).parameters.values()
        found = [(p.name, p.default is p.empty) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    return any(required or is_memory_name(name) for name, required in found[1:2])


def adapted(policy: TorchPolicy) -> TorchPolicy:
    """The policy itself if its module is plain, or if no call works, for which `inspect_policy` has the words."""
    space = spaces_of(policy.recipe)[0]
    give_values(policy.module, space)
    observations = probes(policy.recipe, PROBES)
    inputs = policy.normalizer(observations) if policy.normalizer else observations
    with PrivateGenerators(0):
        if isinstance(policy.module, ArrayFunction) and _wants_tensors(policy.module, inputs, space):
            policy.module = TensorFunction(policy.module.function).eval().requires_grad_(False)
            give_values(policy.module, space)
        if isinstance(policy.module, ArrayFunction) and "action" in policy.roles:
            policy.module.give_actions_as_they_are()
        stated = policy.roles or policy.state or policy.memory is not None
        plain = not stated and _gives_one_tensor(policy, inputs)
        try:
            network = _network(policy, inputs, plain)
        except Exception as error:
            if plain or not (stated or isinstance(error, InputError) or takes_memory(policy.module)):
                return policy
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"on a batch of one, the module raised {brief(error)}; if it takes a memory and None will not do, "
                "give the first one to feint.TorchPolicy as `memory`"
            ) from error
        if plain and not isinstance(network, WithAttributes) and _takes_batches(policy.module, network, inputs):
            return policy
        network.findings = Findings(drawn=_drawn_outputs(network, policy.module, inputs))
        baseline = Baseline(read_network(network, inputs, policy.recipe, policy.roles, policy.scores_are), inputs)
        way = baseline.fastest() or baseline.way
    # A user's function may return the same object at its next call, and its digest is then taken again.
    policy = copy.copy(policy)
    policy._modules = dict(policy._modules)
    policy.play_by(way, baseline.pure)
    return policy


@torch.no_grad()
def _attempt(module: nn.Module, inputs: Tree) -> Any:
    """What it returns, or None if it raises."""
    with changes(module):
        try:
            return module(cast_copy(inputs))
        except Exception:
            return None


def _wants_tensors(module: ArrayFunction, inputs: Tree, space: gymnasium.Space) -> bool:
    """A function is given arrays, unless only tensors work."""
    if _attempt(module, inputs) is not None:
        return False
    function = TensorFunction(module.function)
    give_values(function, space)
    return takes_memory(function) or bool(named_outputs(_attempt(function, inputs)))


def _gives_one_tensor(policy: TorchPolicy, inputs: Tree) -> bool:
    """Of scores or of continuous actions, with a row for each observation."""
    output = _attempt(policy.module, inputs)
    if not isinstance(output, Tensor) or not output.ndim or len(output) != rows_in(inputs):
        return False
    space = spaces_of(policy.recipe)[1]
    return output.ndim == len(space.shape or ()) + (1 if isinstance(space, gymnasium.spaces.Box) else 2)


def _takes_batches(module: nn.Module, network: Network, inputs: Tree) -> bool:
    """Whether its rows cannot affect each other. A function of arrays is only ever given one."""
    if isinstance(module, ArrayFunction):
        return True
    with changes(module):
        return not reads_unseen(module) and keeps_rows_apart(lambda batch: network(batch, None)[0], inputs)


def _drawn_outputs(network: Network, module: nn.Module, inputs: Tree) -> list[str]:
    def tensors() -> Outputs:
        outputs = played(network, sliced(inputs, slice(1)))[0][0]
        return {name: value for name, value in outputs.items() if isinstance(value, Tensor)}

    with changes(module):
        return [name for name, sources in sources_of(tensors).items() if sources]


def _network(policy: TorchPolicy, inputs: Tree, plain: bool) -> Network:
    memory_at = None
    if "memory" in policy.roles:
        memory_at = policy.roles.index("memory")
    elif not plain and (policy.memory is not None or takes_memory(policy.module)):
        memory_at = -1
    network = ModuleNetwork(policy.module, torch.float32, memory_at, policy.memory)
    try:
        with changes(policy.module):
            played(network, sliced(inputs, slice(1)))
    except RuntimeError as error:
        if not re.search(r"(?i)double|float64", str(error)):
            raise
        network = ModuleNetwork(policy.module, torch.float64, memory_at, policy.memory)
    return with_state(network, policy.module, inputs, policy.state)


def with_state(network: Network, module: nn.Module, inputs: Tree, stated: tuple[str, ...] = ()) -> Network:
    """Unless stated, its state is all the attributes that calls change, provided that its outputs depend on them."""
    with changes(module) as at_first:
        played(network, sliced(inputs, slice(1)))
    with changes(module) as changed, PrivateGenerators(0):
        remembering = played(network, inputs)[0]
    if stated:
        check_names(module, stated, changed)
        return WithAttributes(network, module, stated)
    # What grows, such as a log, is left alone. If the outputs depend on it, the test of purity says so.
    paths = [path for path in changed if path not in at_first or StateLayout(at_first[path]).fits(changed[path])]
    if not paths:
        return network
    stateful = WithAttributes(network, module, paths)
    with changes(module), PrivateGenerators(0):
        forgetting = _forgetting(stateful, inputs)
    return network if all(map(_same_outputs, remembering, forgetting)) else stateful


@torch.no_grad()
def _forgetting(stateful: WithAttributes, inputs: Tree) -> list[Outputs]:
    """Its outputs if its attributes are put back after every call."""
    outputs = []
    memory, attributes = stateful.initial
    for row in each_row(inputs):
        found, (memory, _) = stateful(row, copied((memory, attributes)))
        outputs.append(found)
    return outputs


def _same_outputs(first: Outputs, second: Outputs) -> bool:
    def numbers(value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else next(iter(parameters_of(value).values()))

    return all(close(numbers(first[name]), numbers(second[name]), 1e-6) for name in first)
