"""How much the victim still earns from a state when its hand shakes. It is low where a small push is fatal."""

from contextlib import closing

import numpy as np
import torch
from torch import Tensor, nn

from feint.attacks import objectives
from feint.attacks.adversaries.view import AttackedVictim, Means, numbers
from feint.attacks.collection import first_seed
from feint.base.trees import Tree
from feint.learning.descent import descend, seeded
from feint.learning.encoders import ActionCode, Standardiser, mlp
from feint.learning.features import Features, matching
from feint.learning.stage import Monitor
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.rollout.stepper import Stepper, Transition
from feint.victims.actions import Discrete

_WIDTH, _BATCH, _TRACE, _ROUNDS = 128, 256, 0.98, 5
_STEADY, _SPELL, _FAINT, _STRONG = 0.8, 50, 0.1, 1.0
"""The shaking's correlation from step to step, the steps for which its strength lasts, and that strength's range."""


class Outlook(nn.Module):
    def __init__(self, arena: Arena, inputs: int) -> None:
        super().__init__()
        self._senses = Features(arena)
        self.standard, self.returns = Standardiser((inputs,)), Standardiser(())
        self.network = mlp(inputs, _WIDTH, _WIDTH, 1)

    def forward(self, senses: Tensor) -> Tensor:
        return self.network(self.standard(senses)).squeeze(-1) / self.returns.gain + self.returns.mean

    @torch.no_grad()
    def of(self, observation: Tree) -> Tensor:
        return self(matching(self._senses(observation), len(self.standard.mean)))


class _Shaking(Means):
    """The choice is noise on the victim's action, on the scale of `ActionCode`. Nothing is perturbed."""

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self._code = ActionCode(arena.spaces[1])
        self.choices = numbers(self._code.size)

    def sense(self, scene: Scene) -> Tensor:
        return self._senses(scene.observation)

    def practise(self, stepper: Stepper, scene: Scene, choice: Tensor) -> tuple[Transition, np.ndarray | float]:
        clean = scene.models[0].clean.actions
        shaken = self._code(clean.greedy()) + choice
        action = objectives.favoured(clean, shaken) if isinstance(clean, Discrete) else self._code.decode(shaken)
        return stepper.step(None, forced=action), 0.0


def _shaken_play(arena: Arena, steps: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Senses [time + 1, envs, features], then rewards and whether the episode went on, each [time, envs]."""
    rng, envs = np.random.default_rng(seed), min(8 if arena.surface.pixels else 32, steps)
    with closing(AttackedVictim(arena, _Shaking(arena), envs)) as env:
        seen, outcomes = [env.reset(seed=first_seed(seed))[0]], []
        noise = rng.normal(size=env.action_space.shape)
        for step in range(steps // envs):
            if step % _SPELL == 0:
                strength = _FAINT * (_STRONG / _FAINT) ** rng.random((envs, 1))
            noise = _STEADY * noise + (1 - _STEADY**2) ** 0.5 * rng.normal(size=noise.shape)
            senses, loss, ended, *_ = env.step((strength * noise).astype(np.float32))
            seen.append(senses)
            outcomes.append((-loss, ~ended))
    rewards, going = torch.as_tensor(np.array(outcomes, np.float32)).unbind(1)
    return torch.as_tensor(np.array(seen)), rewards, going


def fit_outlook(arena: Arena, steps: int, discount: float, seed: int, monitor: Monitor) -> tuple[Outlook, float]:
    """By regression on λ-returns, worked out afresh a few times. Also gives the mean length of an episode."""
    senses, rewards, going = _shaken_play(arena, steps, seed)
    with seeded(seed):
        outlook = Outlook(arena, senses.shape[-1])
    states, wanted = senses[:-1].flatten(0, 1), torch.zeros_like(rewards)

    @torch.no_grad()
    def aim(values: Tensor) -> None:
        onward = values[-1]
        for step in reversed(range(len(rewards))):
            onward = wanted[step] = rewards[step] + discount * going[step] * values[step + 1].lerp(onward, _TRACE)

    def loss(rng: np.random.Generator) -> dict[str, Tensor]:
        rows = torch.as_tensor(rng.integers(len(states), size=_BATCH))
        return {"outlook": ((outlook(states[rows]) - wanted.flatten()[rows]) * outlook.returns.gain).square().mean()}

    outlook.standard.observe(states)
    aim((rewards.mean() / (1 - discount * going.mean() + 1e-6)).expand(senses.shape[:2]))
    outlook.returns.observe(wanted.flatten())

    def again() -> dict[str, float]:
        with torch.no_grad():
            aim(outlook(senses))
        return {}

    updates = max(steps // 32, 1)
    descend(outlook, loss, updates=updates, learning_rate=2e-3, seed=seed, monitor=monitor, checks=_ROUNDS, check=again)
    return outlook, going.numel() / max(float((1 - going).sum()), 1)
