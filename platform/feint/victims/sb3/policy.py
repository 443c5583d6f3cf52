"""The library's networks, called layer by layer so that a gradient reaches the observation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from torch import Tensor, nn

from feint.base.errors import InputError
from feint.base.trees import Tree, tree_map
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import MASK, space_tree
from feint.simulators.wrappers import OBSERVATION
from feint.victims.actions import CERTAIN, Continuous, Discrete, Squashed, per_dimension
from feint.victims.inspection import first_decision, inspect_policy, probes
from feint.victims.memory import recur
from feint.victims.policy import AS_SHIPPED, Decision, Normalizer, Policy

_PROBES = 16
_LOG_STD_RANGE = (-20, 2)


class SB3Policy(Policy):
    runtime = "stable-baselines3's predict()"

    def __init__(self, network: Any, recipe: Recipe, normalizer: Normalizer | None) -> None:
        super().__init__()
        self.network: Any = network.eval()
        self.recipe = recipe
        self._as_shipped = AS_SHIPPED.get()
        self.normalizer = normalizer
        self._spaces = space_tree(network.observation_space)
        self._actions = network.action_space
        if isinstance(self._actions, spaces.Box):
            self._bounds = torch.tensor(self._actions.low).float(), torch.tensor(self._actions.high).float()
        if self.masks(network) and normalizer:
            self.normalizer = normalizer.rearranged(
                lambda part: {f"{OBSERVATION}.{path}".rstrip("."): x for path, x in part.items()}
            )
        families: dict[str, Callable[..., Decision]] = {
            "mlp_extractor": self._actor_critic,
            "q_net": self._q,
            "quantile_net": self._q,
            "actor": self._actor,
        }
        decide = next((method for part, method in families.items() if hasattr(network, part)), None)
        if decide is None:
            raise InputError(f"feint does not know the {type(network).__name__}; wrap it with file.py:function")
        self._decide: Callable[..., Decision] = decide

    @staticmethod
    def masks(network: Any) -> bool:
        return isinstance(network, MaskableActorCriticPolicy)

    def initial_memory(self, batch: int) -> Tree:
        if not isinstance(self.network, RecurrentActorCriticPolicy):
            return None
        layers, _, width = self.network.lstm_hidden_state_shape
        names = ["actor"] if self.network.lstm_critic is None else ["actor", "critic"]
        return {name: (torch.zeros(batch, layers, width), torch.zeros(batch, layers, width)) for name in names}

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        return self._decide(*self._inputs(observation), memory, with_value=True)

    def acts(self, observation: Tree, memory: Tree) -> Decision:
        with self.convolving(observation):
            decision = self._decide(*self._inputs(observation), memory, with_value=False)
        if not self._as_shipped:
            return decision
        chosen, scores = torch.as_tensor(self._predicted(observation, memory)), decision.actions.parameters
        if isinstance(self._actions, spaces.Box):
            return decision._replace(actions=Continuous(chosen, None, *self._bounds))
        return decision._replace(actions=Discrete(scores + CERTAIN * nn.functional.one_hot(chosen, scores.shape[-1])))

    def _predicted(self, observation: Tree, memory: Tree) -> np.ndarray:
        """The library's own greedy actions."""
        inputs, legal = self._inputs(observation)
        more: dict[str, Any] = {} if legal is None else {"action_masks": legal.numpy(force=True)}
        if memory is not None:
            more["state"] = tuple(part.transpose(0, 1).numpy(force=True) for part in memory["actor"])
        return self.network.predict(tree_map(lambda x: x.numpy(force=True), inputs), deterministic=True, **more)[0]

    def _inputs(self, observation: Tree) -> tuple[Tree, Tensor | None]:
        """What the library's wrappers would have shown, in the trained order of keys, and the legal actions."""
        inputs = self.normalizer(observation) if self.normalizer else observation
        legal = None
        if self.masks(self.network):
            inputs, legal = inputs[OBSERVATION], inputs[MASK] > 0
        return tree_map(
            lambda space, x: x if x.shape[1:] == space.shape else x.movedim(-1, 1), self._spaces, inputs
        ), legal

    def _q(self, inputs: Tree, legal: None, memory: None, with_value: bool) -> Decision:
        network = self.network
        q_values = network.q_net(inputs) if hasattr(network, "q_net") else network.quantile_net(inputs).mean(1)
        return Decision(Discrete(q_values), q_values)

    def _actor_critic(self, inputs: Tree, legal: Tensor | None, memory: Tree, with_value: bool) -> Decision:
        network = self.network
        features = network.extract_features(inputs)
        acting, judging = features if isinstance(features, tuple) else (features, features)
        if memory is not None:
            acting, state = recur(network.lstm_actor, acting, memory["actor"])
            if network.lstm_critic is not None:
                judging, critics = recur(network.lstm_critic, judging, memory["critic"])
                memory = {"actor": state, "critic": critics}
            else:
                judging = acting if network.shared_lstm else network.critic(judging)
                memory = {"actor": state}
        value = network.value_net(network.mlp_extractor.forward_critic(judging)).squeeze(-1) if with_value else None
        latent = network.mlp_extractor.forward_actor(acting)
        output = network.action_net(latent)
        if not isinstance(self._actions, spaces.Box):
            logits = output if legal is None else output.where(legal, -torch.inf)
            if isinstance(self._actions, spaces.MultiDiscrete):
                logits = per_dimension(logits, self._actions.nvec.tolist())
            return Decision(Discrete(logits), value=value, memory=memory)
        log_std = _state_dependent(network, latent) if network.use_sde else network.log_std.expand_as(output)
        kind = Squashed.of if network.squash_output else Continuous
        return Decision(kind(self._shaped(output), self._shaped(log_std), *self._bounds), value=value, memory=memory)

    def _actor(self, inputs: Tree, legal: None, memory: None, with_value: bool) -> Decision:
        """SAC, TQC, TD3 and DDPG. The value is the first critic's, for the greedy action."""
        actor, critic = self.network.actor, self.network.critic
        latent = actor.extract_features(inputs, actor.features_extractor)
        log_std = None
        limit = math.inf
        if hasattr(actor, "latent_pi"):
            latent = actor.latent_pi(latent)
            log_std = _state_dependent(actor, latent) if actor.use_sde else actor.log_std(latent).clamp(*_LOG_STD_RANGE)
        layers = list(actor.mu) if isinstance(actor.mu, nn.Sequential) else [actor.mu]
        if isinstance(layers[-1], nn.Tanh | nn.Hardtanh):
            limit = getattr(layers.pop(), "max_val", limit)
        for layer in layers:
            latent = layer(latent)
        value = None
        if with_value:
            judged = [critic.extract_features(inputs, critic.features_extractor), latent.clamp(-limit, limit).tanh()]
            value = critic.q_networks[0](torch.cat(judged, -1)).mean(-1)
        spread = None if log_std is None else self._shaped(log_std)
        return Decision(Squashed.of(self._shaped(latent), spread, *self._bounds, limit=limit), value=value)

    def _shaped(self, flat: Tensor) -> Tensor:
        return flat.unflatten(1, self._actions.shape)

    def compare_with_predict(self) -> None:
        """A policy class of the user's own may act otherwise than its layers suggest."""
        inspect_policy(self)
        observation = probes(self.recipe, _PROBES)
        ours = first_decision(self, observation).actions.greedy().numpy()
        if not np.allclose(ours, self._predicted(observation, None), atol=1e-3):
            raise InputError(
                f"its {type(self.network).__name__} acts in a way of its own; wrap it with file.py:function"
            )


def _state_dependent(owner: Any, latent: Tensor) -> Tensor:
    """The log of gSDE's deviation at this state."""
    distribution = owner.action_dist
    return (latent**2 @ distribution.get_std(owner.log_std) ** 2 + distribution.epsilon).log() / 2
