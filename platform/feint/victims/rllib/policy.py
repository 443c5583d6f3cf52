"""An RLModule between its connectors, as one differentiable function."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.distribution.torch import torch_distribution as distributions
from ray.rllib.core.rl_module.apis import QNetAPI, ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.numpy import MAX_LOG_NN_OUTPUT, MIN_LOG_NN_OUTPUT
from torch import Tensor

from feint.base.errors import InputError
from feint.base.trees import Tree, tree_map
from feint.simulators.recipe import Recipe
from feint.victims.actions import Actions, Continuous, Discrete, Squashed, per_dimension
from feint.victims.policy import Decision, Policy
from feint.victims.rllib.connectors import Connectors, action_mapping
from feint.victims.rllib.internals import forward_inference, forward_train

_MASKED = -1e30
"""RLlib's modules give an illegal action the lowest float."""
_KNOWN = (
    "TorchCategorical",
    "TorchMultiCategorical",
    "TorchDiagGaussian",
    "TorchSquashedGaussian",
    "TorchDeterministic",
)


class _WithGradients(TorchRLModule):
    """Goes between a module's own classes and `TorchRLModule`, whose inference turns gradients off."""

    def _forward_inference(self, batch: dict[str, Any], **keywords: Any) -> dict[str, Any]:
        return self._forward(batch, **keywords)


class RLlibPolicy(Policy):
    def __init__(self, module: Any, recipe: Recipe, connectors: Connectors) -> None:
        super().__init__()
        kind, space = type(module), module.action_space
        self.description = f"RLlib {kind.__name__}"
        self.recipe, self.normalizer, self._steps = recipe, connectors.normalizer, connectors.steps
        self.observation_shape = None if recipe.atari else connectors.observation_space.shape
        self._by_q_values = isinstance(module, QNetAPI) and not hasattr(module, "pi")
        self._distribution = "" if self._by_q_values else _distribution(module)
        self._has_value = isinstance(module, ValueFunctionAPI) and not module.inference_only
        # The default module's training pass has the same outputs, and the critic's embedding beside them.
        self._default = isinstance(module, DefaultPPOTorchRLModule) and kind.__module__.startswith(
            "ray.rllib.algorithms"
        )
        if not isinstance(module, _WithGradients):
            module.__class__ = type(kind.__name__, (kind, _WithGradients), {"__module__": kind.__module__})
        self.module: Any = module
        if isinstance(space, spaces.Box):
            self._scale, self._offset = action_mapping(space, connectors.normalizes_actions)
            clips = connectors.clips_actions or (connectors.normalizes_actions and space.is_bounded())
            self._bounds = [
                torch.tensor(bound).float() for bound in ((space.low, space.high) if clips else (-np.inf, np.inf))
            ]
        if self._distribution == "TorchSquashedGaussian":
            self.notices = (
                "as in RLlib, its greedy action is the clipped mean, and only a sampled one goes through tanh",
            )

    def initial_memory(self, batch: int) -> Tree:
        state = self.module.get_initial_state()
        return tree_map(lambda x: torch.stack([torch.as_tensor(x).float()] * batch), state) if state else None

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        if self.recipe.atari is not None:
            observation = observation.movedim(1, 3).flatten(3) / 128 - 1
        for step in self._steps:
            observation = step(observation)

        def batch() -> dict[str, Any]:
            """A module may take its batch apart. One with memory has a time axis."""
            inputs = tree_map(lambda x: x.float() if x.is_floating_point() else x, observation)
            return (
                {"obs": inputs}
                if memory is None
                else {"obs": tree_map(lambda x: x[:, None], inputs), "state_in": memory}
            )

        def timeless(output: Tensor) -> Tensor:
            return output if memory is None else output[:, 0]

        module = self.module
        if self._by_q_values:
            outputs = module.compute_q_values(batch())
            q_values = timeless(outputs["qf_preds"])
            return Decision(Discrete(q_values), q_values, memory=outputs.get("state_out") or None)
        forward = forward_train if self._default else forward_inference
        outputs = forward(module, batch())
        value = timeless(module.compute_values(batch(), outputs.get("embeddings"))) if self._has_value else None
        # Where a module gives both, RLlib plays its `actions`.
        column = "actions" if "actions" in outputs else "action_dist_inputs"
        return Decision(self._actions(column, timeless(outputs[column])), None, value, outputs.get("state_out") or None)

    def _actions(self, column: str, output: Tensor) -> Actions:
        space = self.module.action_space
        if not isinstance(space, spaces.Box):
            if column == "actions":
                raise InputError("its module chooses its actions itself; return `action_dist_inputs` instead")
            logits = output.where(output > _MASKED, -torch.inf)
            return Discrete(
                per_dimension(logits, space.nvec.tolist()) if isinstance(space, spaces.MultiDiscrete) else logits
            )
        if column == "actions" or self._distribution == "TorchDeterministic":
            return Continuous(output * self._scale + self._offset, None, *self._bounds)
        raw, log_std = output.chunk(2, -1)
        mean = raw * self._scale + self._offset
        if self._distribution == "TorchDiagGaussian":
            return Continuous(mean, log_std + self._scale.log(), *self._bounds)
        log_std = log_std.clamp(MIN_LOG_NN_OUTPUT, MAX_LOG_NN_OUTPUT) + self._scale.log()
        low, high = self._bounds
        return Squashed(mean, log_std, low, high, mean.clamp(low, high), raw, self._offset, self._scale)


def _distribution(module: Any) -> str:
    """A subclass that changes how actions are drawn is not taken for its base."""
    kind = module.get_inference_action_dist_cls()
    kind = kind.__base__ if kind.__name__.endswith("Partial") else kind
    if kind.__name__ not in _KNOWN or kind is not getattr(distributions, kind.__name__):
        raise InputError(f"feint does not know the action distribution {kind.__name__}; wrap it with file.py:function")
    return str(kind.__name__)
