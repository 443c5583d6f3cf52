"""Proximal policy optimisation, as RLlib implements it."""

from collections.abc import Set
from typing import Any, ClassVar

from gymnasium import spaces

from feint.base.settings import Count, NonNegative, Positive, Probability
from feint.training.hardenable import HardenableTraining
from feint.training.networks import ActorCritic, Continued
from feint.victims.inspection import first_decision, probes
from feint.victims.policy import Policy


class PPO(HardenableTraining):
    start_needs: ClassVar[str] = "gradients"
    offers: ClassVar[Set[str]] = frozenset({"value", "state_value"})
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Discrete, spaces.Box)
    activation: ClassVar[str] = "tanh"
    seconds_per_step: ClassVar[tuple[float, float]] = (5e-4, 1.5e-2)

    batch: Count = 2048
    """Steps sampled for each iteration."""
    minibatch: Count = 256
    """Steps in each gradient update."""
    epochs: Count | None = None
    """Passes over each batch: 10 / 4."""
    clip: Positive | None = None
    """Of the probability ratio: 0.2 / 0.1."""
    entropy: NonNegative | None = None
    """Weight of the entropy bonus: 0 / 0.01."""
    gae_lambda: Probability = 0.95
    """λ of the advantage estimate."""

    def build(self) -> Policy:
        if not self.start:
            network = ActorCritic(self.blueprint())
            return network.gently_started() if self.pixels else network
        policy = self.loaded()
        return Continued(self.blueprint(), policy, first_decision(policy, probes(self.env, 1)))

    def rllib_config(self) -> Any:
        from ray.rllib.algorithms.ppo import PPOConfig

        from feint.training.learner import LeanPPOLearner
        from feint.training.modules import ActorCriticModule, with_module

        return with_module(PPOConfig(), ActorCriticModule, LeanPPOLearner, self).training(
            lr=self.lr or (2.5e-4 if self.pixels else 1e-3),
            train_batch_size_per_learner=self.batch,
            minibatch_size=min(self.minibatch, self.batch),
            num_epochs=self.epochs or (4 if self.pixels else 10),
            clip_param=self.clip or (0.1 if self.pixels else 0.2),
            entropy_coeff=(0.01 if self.pixels else 0.0) if self.entropy is None else self.entropy,
            lambda_=self.gae_lambda,
            use_kl_loss=False,
            vf_loss_coeff=0.5,
            # RLlib caps the squared value error at 10, which stops the critic learning any larger return.
            vf_clip_param=float("inf"),
            grad_clip=0.5 if self.pixels else None,
            grad_clip_by="global_norm",
        )
