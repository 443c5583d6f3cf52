"""rsl_rl's models, rebuilt from their weights."""

import math
from collections.abc import Mapping

import gymnasium
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from feint.base.errors import InputError
from feint.base.trees import Tree
from feint.victims.actions import Continuous, Squashed
from feint.victims.graph.module import linear
from feint.victims.memory import recur
from feint.victims.policy import Decision, Normalizer, Policy
from feint.victims.rsl_rl.checkpoint import Weights
from feint.victims.rsl_rl.config import ACTIVATIONS, CONFIG, RunConfig

_NORMALIZER_EPS = 0.01
"""rsl_rl adds it to the deviation, and not to the variance."""
_STD_RANGE = (1e-6, 1e6)
_SQUASHED_STD_RANGE = (math.exp(-5), math.exp(2))


class Model(nn.Module):
    """An actor or a critic: a normaliser if it has one, then an LSTM or a GRU if it has one, then an MLP."""

    def __init__(self, weights: Weights, activation: str) -> None:
        super().__init__()
        weights = {key: tensor.float() for key, tensor in weights.items()}
        self.normalizer = None
        if "obs_normalizer._mean" in weights:
            std = weights["obs_normalizer._std"][0] + _NORMALIZER_EPS
            self.normalizer = Normalizer(weights["obs_normalizer._mean"][0], std)
        self.rnn = _recurrent_layer(weights)
        depth = sum(key.startswith("mlp.") and key.endswith(".weight") for key in weights)
        layers = [linear(weights[f"mlp.{2 * n}.weight"], weights.get(f"mlp.{2 * n}.bias")) for n in range(depth)]
        self.mlp = nn.Sequential(*[part for layer in layers for part in (layer, ACTIVATIONS[activation]())][:-1])
        self.inputs = self.rnn.input_size if self.rnn else layers[0].in_features
        self.outputs = layers[-1].out_features
        self.description = f"an MLP with {activation}{f' after its {self.rnn.mode}' if self.rnn else ''}"

    def may_share_inputs(self, other: "Model") -> bool:
        """Two normalisers that saw the same observations hold the same statistics."""
        if self.inputs != other.inputs:
            return False
        return not (self.normalizer and other.normalizer) or self.normalizer.mean.allclose(other.normalizer.mean)

    def initial_memory(self, batch: int) -> Tree:
        if self.rnn is None:
            return None
        shape = (batch, self.rnn.num_layers, self.rnn.hidden_size)
        return (torch.zeros(shape), torch.zeros(shape)) if self.rnn.mode == "LSTM" else torch.zeros(shape)

    def forward(self, observation: Tensor, memory: Tree) -> tuple[Tensor, Tree]:
        features = (self.normalizer(observation) if self.normalizer else observation).float()
        if self.rnn:
            features, memory = recur(self.rnn, features, memory)
        return self.mlp(features), memory


def _recurrent_layer(weights: Weights) -> nn.RNNBase | None:
    own = {key.removeprefix("rnn.rnn."): tensor for key, tensor in weights.items() if key.startswith("rnn.")}
    if not own:
        return None
    gates, width = own["weight_hh_l0"].shape
    kind = nn.LSTM if gates == 4 * width else nn.GRU
    layer = kind(own["weight_ih_l0"].shape[1], width, sum("weight_hh" in key for key in own), device="meta")
    layer.load_state_dict(own, assign=True)
    return layer


class RslRlPolicy(Policy):
    def __init__(
        self, actor: Model, critic: Model | None, saved: Mapping[str, Tensor], config: RunConfig, space: gymnasium.Space
    ) -> None:
        """`saved` are the tensors of the actor's distribution."""
        super().__init__()
        if not isinstance(space, gymnasium.spaces.Box):
            raise InputError(f"an rsl_rl policy's actions are continuous, not {space}; give the `env` of its training")
        self.critic = critic
        self.actor = actor
        self.normalizer = actor.normalizer
        self.observation_shape = (actor.inputs,)
        self._saved = dict(saved)
        self._distribution = config.distribution
        limit = config.clip_actions
        self._bounds = tuple(torch.tensor(bound).float().clamp(-limit, limit) for bound in (space.low, space.high))
        self._kind = "SquashedGaussian" if "radius" in saved else config.distribution.kind
        if saved.keys() & {"std", "log_std"}:
            self._kind = "Gaussian"
        if not self._kind and actor.outputs == 2 * math.prod(space.shape):
            raise InputError(
                f"it gives two numbers for each action, and no {CONFIG} beside it says what they are; add its "
                "`distribution_cfg` to `args`, as in {class_name: HeteroscedasticGaussianDistribution, std_type: log}"
            )

    def initial_memory(self, batch: int) -> Tree:
        models = {"actor": self.actor, "critic": self.critic}
        return {name: model.initial_memory(batch) for name, model in models.items() if model and model.rnn} or None

    def acts(self, observation: Tree, memory: Tree) -> Decision:
        return self._decided(observation, memory, with_value=bool(self.critic and self.critic.rnn))

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        return self._decided(observation, memory, with_value=True)

    def _decided(self, observation: Tensor, memory: Tree, with_value: bool) -> Decision:
        memory = memory or self.initial_memory(len(observation)) or {}
        later, value = {}, None
        if self.critic and with_value:
            value, later["critic"] = self.critic(observation, memory.get("critic"))
            value = value[:, 0]
        outputs, later["actor"] = self.actor(observation, memory.get("actor"))
        return Decision(self._actions(outputs), value=value, memory={name: later[name] for name in memory} or None)

    def _actions(self, outputs: Tensor) -> Continuous:
        saved, distribution = self._saved, self._distribution
        if self._kind in ("", "Gaussian"):
            spread = saved.get("log_std", saved.get("std"))
            log_std = None if spread is None else self._log_std(spread, "log_std" in saved)
            return Continuous(outputs, log_std, *self._bounds)
        first, second = outputs.chunk(2, -1)
        if self._kind == "HeteroscedasticGaussian":
            return Continuous(first, self._log_std(second, distribution.std_type == "log"), *self._bounds)
        if self._kind == "SquashedGaussian":
            least, most = self._log_std_range(_SQUASHED_STD_RANGE)
            log_std = least + (most - least) * (1 + second.tanh()) / 2
            return Squashed.of(first, log_std, saved["centre"] - saved["radius"], saved["centre"] + saved["radius"])
        # feint draws from no Beta distribution, so it plays the mean.
        alpha, beta = softplus(first) + 1, softplus(second) + 1
        low, high = distribution.action_range
        return Continuous(alpha / (alpha + beta) * (high - low) + low, None, *self._bounds)

    def _log_std(self, spread: Tensor, is_log: bool) -> Tensor:
        least, most = self._log_std_range(_STD_RANGE)
        return (spread if is_log else spread.clamp_min(_STD_RANGE[0]).log()).clamp(least, most)

    def _log_std_range(self, default: tuple[float, float]) -> tuple[float, float]:
        least, most = self._distribution.std_range or default
        return math.log(max(least, _STD_RANGE[0])), math.log(most)
