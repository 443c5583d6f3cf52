"""How much the victim still earns from a state when its actions are noisy. It is low where a small push is fatal."""

from contextlib import closing

import numpy as np
import torch
from torch import Tensor, nn

from feint.attacks import objectives
from feint.attacks.adversaries.view import AdversaryInterface, AttackedVictim, numbers
from feint.attacks.collection import first_seed
from feint.learning.descent import descend, seeded
from feint.learning.encoders import ActionCode, Standardiser, mlp
from feint.learning.features import Features, matching
from feint.learning.stage import Monitor
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene
from feint.rollout.stepper import Stepper, Transition
from feint.victims.actions import Discrete

_WIDTH, _BATCH, _TRACE, _ROUNDS = 128, 256, 0.98, 5
_CORRELATION, _PERIOD, _WEAKEST, _STRONGEST = 0.8, 50, 0.1, 1.0
"""The noise's correlation from step to step, the steps for which its strength lasts, and that strength's range."""


class NoisyValue(nn.Module):
    def __init__(self, arena: Arena, inputs: int) -> None:
        super().__init__()
        self._features = Features(arena)
        self.standard = Standardiser((inputs,))
        self.returns = Standardiser(())
        self.network = mlp(inputs, _WIDTH, _WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.network(self.standard(features)).squeeze(-1) / self.returns.gain + self.returns.mean

    @torch.no_grad()
    def of(self, scene: Scene) -> Tensor:
        return self(matching(self._features.of(scene), len(self.standard.mean)))


class _ActionNoise(AdversaryInterface):
    """The choice is noise on the victim's action, on the scale of `ActionCode`. Nothing is perturbed."""

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self._code = ActionCode(arena.spaces[1])
        self.choices = numbers(self._code.size)

    def observe(self, scene: Scene) -> Tensor:
        return self._features.of(scene)

    def training_step(self, stepper: Stepper, scene: Scene, choice: Tensor) -> tuple[Transition, np.ndarray | float]:
        clean = scene.models[0].clean.actions
        noisy = self._code(clean.greedy()) + choice
        action = objectives.favoured(clean, noisy) if isinstance(clean, Discrete) else self._code.decode(noisy)
        return stepper.step(None, forced=action), 0.0


def _noisy_play(arena: Arena, steps: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Features [time + 1, envs, features], then rewards and whether the episode went on, each [time, envs]."""
    rng = np.random.default_rng(seed)
    envs = min(8 if arena.pixels else 32, steps)
    with closing(AttackedVictim(arena, _ActionNoise(arena), envs)) as env:
        seen = [env.reset(seed=first_seed(seed))[0]]
        results = []
        noise = rng.normal(size=env.action_space.shape)
        for step in range(steps // envs):
            if step % _PERIOD == 0:
                strength = _WEAKEST * (_STRONGEST / _WEAKEST) ** rng.random((envs, 1))
            noise = _CORRELATION * noise + (1 - _CORRELATION**2) ** 0.5 * rng.normal(size=noise.shape)
            features, loss, ended, *_ = env.step((strength * noise).astype(np.float32))
            seen.append(features)
            results.append((-loss, ~ended))
    rewards, going = torch.as_tensor(np.array(results, np.float32)).unbind(1)
    return torch.as_tensor(np.array(seen)), rewards, going


def usual_steps(pixels: bool) -> int:
    return 8000 if pixels else 64_000


def default_steps(arena: Arena) -> int:
    """Of noisy play. Short episodes need fewer."""
    return min(usual_steps(arena.pixels), 100 * arena.max_steps)


def fit_value(arena: Arena, steps: int, discount: float, seed: int, monitor: Monitor) -> tuple[NoisyValue, float]:
    """By regression on λ-returns, worked out afresh a few times. Also gives the mean length of an episode."""
    features, rewards, going = _noisy_play(arena, steps, seed)
    with seeded(seed):
        value = NoisyValue(arena, features.shape[-1])
    states = features[:-1].flatten(0, 1)
    wanted = torch.zeros_like(rewards)

    @torch.no_grad()
    def set_targets(values: Tensor) -> None:
        onward = values[-1]
        for step in reversed(range(len(rewards))):
            onward = wanted[step] = rewards[step] + discount * going[step] * values[step + 1].lerp(onward, _TRACE)

    def loss(rng: np.random.Generator) -> dict[str, Tensor]:
        rows = torch.as_tensor(rng.integers(len(states), size=_BATCH))
        return {"outlook": ((value(states[rows]) - wanted.flatten()[rows]) * value.returns.gain).square().mean()}

    value.standard.observe(states)
    set_targets((rewards.mean() / (1 - discount * going.mean() + 1e-6)).expand(features.shape[:2]))
    value.returns.observe(wanted.flatten())

    def refresh_targets() -> dict[str, float]:
        with torch.no_grad():
            set_targets(value(features))
        return {}

    updates = max(steps // 32, 1)
    descend(
        value,
        loss,
        updates=updates,
        learning_rate=2e-3,
        seed=seed,
        monitor=monitor,
        checks=_ROUNDS,
        check=refresh_targets,
    )
    return value, going.numel() / max(float((1 - going).sum()), 1)
