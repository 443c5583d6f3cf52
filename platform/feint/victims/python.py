"""`file.py:function`: a function that returns a policy. Loading runs that file."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feint.base.digests import digest
from feint.simulators.custom import PrivateGenerators
from feint.simulators.recipe import Recipe
from feint.usercode.scripts import Script, folder_of, is_script
from feint.victims.inspection import first_decision, probes
from feint.victims.module import ArrayFunction, TorchPolicy
from feint.victims.networks.own import TensorFunction
from feint.victims.objects import frozen, wrapped
from feint.victims.policy import Normalizer, Policy

claims = is_script
OPTIONS = ("output", "args")
_PROBES = 16


def load(
    source: str, env: Recipe | None, output: Sequence[str] = (), args: Mapping[str, Any] | None = None
) -> tuple[Policy, str]:
    script = Script(source, "make_policy")
    # Weights that the function draws at random must be the same in every process, on a GPU too.
    with PrivateGenerators(0):
        torch.manual_seed(0)
        made = wrapped(script(**copy.deepcopy(args or {})), env, output)
    state = [_describe(vars(module)) for module in made.modules()]
    scripted = [_describe(part.state_dict()) for part in made.modules() if isinstance(part, torch.jit.ScriptModule)]
    policy = frozen(made)
    if isinstance(made, TorchPolicy) and isinstance(made.module, ArrayFunction | TensorFunction):
        state.append(_behaviour(policy))
    policy.files = (folder_of(source),)
    policy.script = script
    return policy, digest([*script.identity(), state + scripted])


def _behaviour(policy: Policy) -> Any:
    """A function's weights cannot be seen, so its outputs stand for them, at a precision that any machine shares."""
    with PrivateGenerators(0):
        return _describe(first_decision(policy, probes(policy.recipe, _PROBES)).actions.parameters.half())


def _describe(value: Any) -> Any:
    """The numbers that a module holds, as parameters, buffers or plain attributes, in a form that can be hashed."""
    if isinstance(value, Tensor):
        value = (value.dequantize() if value.is_quantized else value).detach().double().numpy()
    if isinstance(value, np.ndarray | np.generic):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, dict | Normalizer):
        items = value if isinstance(value, dict) else vars(value)
        return {key: _describe(item) for key, item in items.items() if isinstance(key, str)}
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    return value if isinstance(value, int | float | str) else None
