"""PPO for an adversary. It runs in the step's own process, so that the victim sees whole batches."""

import math
import time
from statistics import fmean
from typing import Annotated, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv
from pydantic import Field
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from feint.attacks.collection import MAX_STEPS, first_seed
from feint.base.errors import StepError
from feint.base.seeds import Seed
from feint.base.settings import Count, NonNegative, Positive, Probability, Settings
from feint.learning.descent import CHECKPOINT_SECONDS, restore, seeded, snapshot
from feint.learning.encoders import Standardiser, mlp
from feint.learning.stage import Monitor

_HORIZON, _EPOCHS, _MINIBATCHES, _CLIP, _TRACE = 64, 8, 4, 0.2, 0.95
_JUDGED_EPISODES, _CLEARLY = 32, 0.02


class PPOSettings(Settings):
    train_steps: Annotated[Count, Field(le=MAX_STEPS)] | None = None
    """Steps of the victim to train on: 400,000, or 50,000 on pixels, and at most 400 × `max_steps`, unless given."""
    patience: Annotated[Count, Field(le=MAX_STEPS)] | None = None
    """Stop after this many steps in which the victim's return has not fallen. Unless given, it trains to the end."""
    envs: Annotated[Count, Field(le=4096)] | None = None
    """Episodes played together, for 64 steps between updates: 32, or 8 on pixels, unless given."""
    width: Annotated[Count, Field(le=4096)] = 64
    """Of the two hidden layers of the adversary and of its critic."""
    learning_rate: Positive = 2e-3
    """Adam's. It falls linearly to zero."""
    discount: Probability = 0.99
    """Of the adversary's rewards."""
    entropy: NonNegative = 0.0
    """The weight of PPO's entropy bonus."""
    seed: Seed = 0
    """Of the weights, the episodes and the exploration."""


class Agent(nn.Module):
    def __init__(self, inputs: int, choices: Space, width: int) -> None:
        super().__init__()
        assert choices.shape
        self._options = int(choices.nvec.max()) if isinstance(choices, spaces.MultiDiscrete) else 0
        self.standard = Standardiser((inputs,), ongoing=True)
        self.returns = Standardiser((), ongoing=True)
        self.actor = mlp(inputs, width, width, choices.shape[0] * (self._options or 1))
        self.critic = mlp(inputs, width, width, 1)
        self.log_std = nn.Parameter(torch.zeros(choices.shape))
        for parameter in self.actor[-1].parameters():
            parameter.data *= 0.01

    def forward(self, standard: Tensor) -> Distribution:
        outputs = self.actor(standard)
        if self._options:
            return Independent(Categorical(logits=outputs.unflatten(-1, (-1, self._options)), validate_args=False), 1)
        return Independent(Normal(outputs, self.log_std.exp(), validate_args=False), 1, validate_args=False)


class _Experience(NamedTuple):
    standard: Tensor
    choice: Tensor
    log_chance: Tensor
    advantage: Tensor
    target: Tensor


def train(env: VectorEnv, settings: PPOSettings, steps: int, monitor: Monitor, agent: Agent | None = None) -> Agent:
    """A new agent, unless one is given. A resume starts new episodes, and so ends with other weights."""
    assert env.single_observation_space.shape
    with seeded(settings.seed):
        agent = agent or Agent(env.single_observation_space.shape[0], env.single_action_space, settings.width)
    optimiser = torch.optim.Adam(agent.parameters(), settings.learning_rate, eps=1e-5, fused=True)
    done = restore(monitor.resume(), agent, optimiser)
    saved = time.monotonic()
    horizon = min(_HORIZON, -(-steps // env.num_envs))
    updates = -(-steps // (horizon * env.num_envs))
    sampler = _Sampler(env, agent, settings.discount, first_seed(settings.seed) + done * horizon * env.num_envs)
    plateau = _Plateau()
    for update in range(done + 1, updates + 1):
        optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - (update - 1) / updates)
        with seeded(settings.seed, update):
            experience, returns = sampler.play(horizon)
            for _ in range(_EPOCHS):
                for rows in torch.randperm(len(experience.target)).chunk(_MINIBATCHES):
                    _improve(agent, optimiser, _Experience(*(part[rows] for part in experience)), settings.entropy)
        monitor.report(update / updates)
        if returns:
            monitor.log(update, {"victim_return": fmean(returns)})
        if settings.patience and plateau.steps_after(returns, horizon * env.num_envs) >= settings.patience:
            break
        if time.monotonic() - saved >= CHECKPOINT_SECONDS:
            monitor.checkpoint(snapshot(update, agent, optimiser))
            saved = time.monotonic()
    return agent


class _Plateau:
    """Counts the steps since the mean of some episodes was last clearly the victim's worst."""

    def __init__(self) -> None:
        self._returns: list[float] = []
        self._worst = math.inf
        self._steps = 0

    def steps_after(self, returns: list[float], steps: int) -> int:
        self._returns += returns
        self._steps += steps
        if len(self._returns) >= _JUDGED_EPISODES:
            merit = fmean(self._returns)
            self._returns = []
            if merit + _CLEARLY * abs(merit) < self._worst:
                self._worst = merit
                self._steps = 0
        return self._steps


class _Sampler:
    def __init__(self, env: VectorEnv, agent: Agent, discount: float, seed: int) -> None:
        self._env, self._agent, self._discount = env, agent, discount
        self._seen = torch.as_tensor(env.reset(seed=seed)[0])
        self._running = np.zeros(env.num_envs)

    @torch.no_grad()
    def play(self, horizon: int) -> tuple[_Experience, list[float]]:
        """With generalised advantages, on rewards scaled by the deviation of their discounted sums."""
        agent = self._agent
        steps = []
        sums = []
        returns = []
        for _ in range(horizon):
            agent.standard.observe(self._seen)
            standard = agent.standard(self._seen)
            distribution = agent(standard)
            choice = distribution.sample()
            seen, reward, ended, _, info = self._env.step(choice.numpy(force=True))
            result = torch.as_tensor(reward).float(), torch.as_tensor(~ended)
            steps.append((standard, choice, distribution.log_prob(choice), *result))
            sums.append(self._discount * self._running + reward)
            self._seen = torch.as_tensor(seen)
            self._running = sums[-1] * ~ended
            returns += info["returns"].tolist()
        standard, choice, log_chance, rewards, going = map(torch.stack, zip(*steps, strict=True))
        agent.returns.observe(torch.as_tensor(np.concatenate(sums)))
        values = agent.critic(torch.cat([standard, agent.standard(self._seen).unsqueeze(0)])).squeeze(-1)
        advantage = rewards * agent.returns.gain + self._discount * going * values[1:] - values[:-1]
        for step in reversed(range(horizon - 1)):
            advantage[step] += self._discount * _TRACE * going[step] * advantage[step + 1]
        normal = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        parts = (standard, choice, log_chance, normal, advantage + values[:-1])
        return _Experience(*(part.flatten(0, 1) for part in parts)), returns


@torch.enable_grad()
def _improve(agent: Agent, optimiser: torch.optim.Optimizer, batch: _Experience, entropy: float) -> None:
    distribution = agent(batch.standard)
    ratio = (distribution.log_prob(batch.choice) - batch.log_chance).clamp_max(10).exp()
    gain = torch.minimum(ratio * batch.advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * batch.advantage)
    error = (agent.critic(batch.standard).squeeze(-1) - batch.target).square()
    optimiser.zero_grad()
    (0.5 * error - gain - entropy * distribution.entropy()).mean().backward()
    if not nn.utils.clip_grad_norm_(agent.parameters(), 0.5).isfinite():
        raise StepError("the adversary's training diverged; lower `learning_rate`")
    optimiser.step()
