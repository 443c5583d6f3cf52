"""A3C (Mnih et al., 2016). Each runner works out a gradient of its own, and the learner only applies it."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from torch import nn

from feint.training.actor_critic.algorithm import FragmentAlgorithm, loss_of
from feint.training.actor_critic.fragments import rows_of
from feint.victims.rllib.internals import forward_train, local_learner, remote_runners

Gradient = tuple[list[np.ndarray], dict[str, Any]]
"""For each parameter; then the runner's metrics."""


def gradient(weights: dict[str, Any], runner: Any) -> Gradient:
    module = runner.module
    module.set_state(weights)
    rows = {name: torch.as_tensor(column) for name, column in rows_of(runner.sample()).items()}
    # A runner's module is whole, although RLlib marks it as for inference only.
    loss = loss_of(module, rows, forward_train(module, rows))
    return [part.numpy() for part in torch.autograd.grad(loss, list(module.parameters()))], runner.get_metrics()


class A3CAlgorithm(FragmentAlgorithm):
    def setup(self, config: Any) -> None:
        super().setup(config)
        self._runners = cycle(remote_runners(self) or [None])
        self._under_way: deque[Callable[[], Gradient]] = deque()

    def training_step(self) -> None:
        learner = local_learner(self)
        module = learner.module[DEFAULT_MODULE_ID]
        while len(self._under_way) < module.settings.actors:
            self._under_way.append(self._start(partial(gradient, module.get_state())))
        parts, metrics = self._under_way.popleft()()
        for parameter, part in zip(module.parameters(), parts, strict=True):
            parameter.grad = torch.tensor(part, device=parameter.device)
        nn.utils.clip_grad_norm_(module.parameters(), self.config.grad_clip)
        learner.get_optimizer().step()
        self.metrics.aggregate([metrics], key="env_runners")

    def _start(self, work: Callable[[Any], Gradient]) -> Callable[[], Gradient]:
        if (runner := next(self._runners)) is not None:
            return partial(ray.get, runner.apply.remote(work))
        done = work(self.env_runner)
        return lambda: done
