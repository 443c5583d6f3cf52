"""RLlib's DQN over a replay buffer of arrays.

RLlib's own buffers build an episode object for each sampled transition, and its connectors take each apart again.
That costs many times the gradient update of a small network.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feint.training.algorithm import BatchAlgorithm, Rows
from feint.victims.rllib.internals import local_learner


class ArrayReplay:
    """n-step replay. An observation is stored once; a transition points forward to its bootstrap."""

    def __init__(
        self,
        capacity: int,
        shape: tuple[int, ...],
        n_step: int,
        gamma: float,
        seed: int | None,
        priority: float = 0,
        actions: tuple[int, ...] = (),
    ) -> None:
        """A transition is drawn in proportion to its latest loss to the power `priority`. `actions` is the shape of a
        continuous one. Observations with more than one axis are pixels, and are kept as bytes."""
        self._capacity, self._n_step, self._gamma, self._exponent = capacity, n_step, gamma, priority
        self._priorities = np.zeros(capacity)
        self._observations = np.zeros((capacity, *shape), np.uint8 if len(shape) > 1 else np.float32)
        self._actions = np.zeros((capacity, *actions), np.float32 if actions else np.int64)
        self._span = np.zeros(capacity, np.int64)
        self._rewards = np.zeros(capacity, np.float32)
        self._terminal = np.zeros(capacity, bool)
        self._next = 0
        self._rng = np.random.default_rng(seed)

    def add(self, observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray, terminated: bool) -> None:
        """A run of T steps of one episode, with its T + 1 observations. Returns are cut short at its end."""
        length = len(actions)
        slots = (self._next + np.arange(length + 1)) % self._capacity
        self._next = (slots[-1] + 1) % self._capacity
        span = np.minimum(self._n_step, length - np.arange(length + 1))
        padded = np.concatenate([rewards, np.zeros(self._n_step)])
        self._observations[slots] = observations
        self._actions[slots[:-1]] = actions
        self._rewards[slots] = np.correlate(padded, self._gamma ** np.arange(self._n_step))
        self._span[slots] = span
        self._priorities[slots] = (self._priorities.max() or 1) if self._exponent else 1
        self._terminal[slots] = terminated & (np.arange(length + 1) + span == length)

    def update_priorities(self, slots: np.ndarray, losses: np.ndarray) -> None:
        self._priorities[slots] = losses.clip(1e-6) ** self._exponent

    def sample(self, count: int, correction: float = 1) -> Rows:
        """`correction` is β: how much of the bias of the priorities the weights take back."""
        held = np.flatnonzero(self._span)
        chances = self._priorities[held] / self._priorities[held].sum() if self._exponent else None
        slots = self._rng.choice(held, count, p=chances)
        return {
            "slots": slots,
            "obs": self._observations[slots],
            "new_obs": self._observations[(slots + self._span[slots]) % self._capacity],
            "actions": self._actions[slots],
            "rewards": self._rewards[slots],
            "terminateds": self._terminal[slots],
            "n_step": self._span[slots],
            "weights": ((self._priorities[slots].min() / self._priorities[slots]) ** correction).astype(np.float32),
        }


class ReplayAlgorithm(BatchAlgorithm):
    def setup(self, config: Any) -> None:
        super().setup(config)
        module, capacity = self.get_module(), config.replay_buffer_config["capacity"]
        shape, actions = module.observation_space.shape, module.action_space.shape
        self._priority = getattr(self.settings, "priority", 0)
        self._replay = ArrayReplay(capacity, shape, config.n_step, config.gamma, config.seed, self._priority, actions)
        self.minibatch: int = config.total_train_batch_size
        self._added, self._updates_owed = 0, 0.0

    def batches(self, pieces: list[Any]) -> Iterator[Rows]:
        for piece in pieces:
            observations, actions = np.asarray(piece.get_observations()), np.asarray(piece.get_actions())
            self._replay.add(observations, actions, np.asarray(piece.get_rewards()), piece.is_terminated)
        # Not `steps`: after a resume the buffer is empty, and must fill again.
        self._added += sum(map(len, pieces))
        if self._added < self.config.num_steps_sampled_before_learning_starts:
            return
        self._updates_owed += sum(map(len, pieces)) / self.settings.update_every
        while self._updates_owed >= 1:
            # One call makes several updates, since each call also reduces all of RLlib's metrics.
            updates = min(int(self._updates_owed), 64)
            self._updates_owed -= updates
            yield self._replay.sample(updates * self.minibatch, min(0.4 + 0.6 * self.steps / self.settings.steps, 1))
            if self._priority:
                self._update_priorities()

    def _update_priorities(self) -> None:
        pending = local_learner(self).losses
        for slots, losses in pending:
            self._replay.update_priorities(slots.numpy(force=True), losses.numpy(force=True))
        pending.clear()
