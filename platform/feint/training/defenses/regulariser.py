"""The regulariser of the state-adversarial MDP."""

from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from feint.attacks import objectives
from feint.attacks.gradient import MAD, PGD, Steps
from feint.base.seeds import Noise, PooledNoise
from feint.base.settings import Positive
from feint.rollout.scene import Scene
from feint.rollout.stepper import units_of
from feint.threat import SurfaceChoice
from feint.threat.ball import Ball
from feint.threat.surface import Surface
from feint.training.base import Training
from feint.training.defenses.base import Hardening, IterationHook
from feint.victims.actions import Continuous
from feint.victims.policy import Policy


def instability(policy: Policy, ball: Ball, observation: Tensor, noise: Noise, steps: int) -> Tensor:
    """[batch], with a gradient for the weights: the most that PGD finds of a rival's lead in Q-values, counted from
    −1, or else of the KL divergence."""
    clean, q_values, *_ = policy(observation)
    scene = Scene.still(policy, ball, observation, noise, not isinstance(clean, Continuous))
    worst = (MAD if q_values is None else PGD)(steps=steps).propose(scene)
    attacked = policy(ball.apply(worst.detach())).actions
    if isinstance(clean, Continuous):
        assert clean.log_std is not None
        return ((attacked.parameters - clean.mean) / clean.log_std.detach().exp()).square().sum(-1) / 2
    if q_values is not None:
        return objectives.margin(clean, attacked).clamp_min(-1)
    log_p, log_q = clean.logits.log_softmax(-1), attacked.parameters.log_softmax(-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1)


class SAMDP(Hardening):
    """Zhang et al.'s SA-DQN and SA-PPO: the loss grows with how far a perturbation can move the policy."""

    kappa: Positive | None = None
    """The regulariser's weight: 0.005 for DQN and 0.1 for PPO, unless given. Search from 0.003 to 1."""
    steps: Steps = 3
    """Of PGD, in each update."""

    def iteration_hook(self, training: Training, trainer: Any, kept: dict[str, Any]) -> IterationHook:
        kappa, rng = (
            self.kappa or (0.005 if "q_values" in training.offers else 0.1),
            np.random.default_rng(training.seed),
        )
        space = trainer.module.observation_space
        # RLlib's normaliser has done its work before the learner sees a vector, and a loaded policy's has not.
        inputs = space if training.pixels else spaces.Box(-np.inf, np.inf, space.shape)
        units = units_of(trainer.policy()) if training.start_from else None

        def before(steps: int) -> None:
            threat = self.threat(steps / training.steps).model_copy(update={"quantize": False})

            def penalty(policy: Policy, observation: Tensor) -> Tensor:
                ball = Ball(threat, Surface(inputs, SurfaceChoice(), units, stacked=False), observation)
                return (
                    kappa
                    * instability(policy, ball, observation, PooledNoise(len(observation), rng), self.steps).mean()
                )

            trainer.penalise(penalty if threat.eps else None)

        return before
