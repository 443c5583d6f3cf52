"""The machine's limit: the bare simulator and the bare network, timed apart. Times are CPU seconds for one step."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import mujoco
import numpy as np
import torch

from feint.simulators import make_env
from feint.victims.atla.policy import AtlaPolicy
from feint.victims.inspection import probes


def timed(work: Callable[[], object], times: int) -> float:
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times


class Limit:
    """Of a graph, or an MLP of ATLA's format. A first convolution gets an input that is already laid out for it."""

    def __init__(self, policy: Any, batch: int) -> None:
        self._policy, self._batch, self._env = policy, batch, make_env(policy.recipe)
        self._env.reset(seed=0)
        if policy.recipe.family == "envpool":
            import envpool

            self._pool = envpool.make_gymnasium(
                policy.recipe.id.removeprefix("envpool/"), num_envs=batch, num_threads=1
            )
            self._pool.reset()
        if isinstance(policy, AtlaPolicy) and policy.normalizer:
            self._inputs = policy.normalizer(probes(policy.recipe, batch)).float()
            self._network = lambda inputs: policy.actor(inputs, ())[0]
            return
        graph = policy.acting
        first = next(index for index, node in enumerate(graph.nodes) if node.kind in ("conv2d", "linear"))
        entry = graph.nodes[first].args[0]
        with torch.no_grad():
            self._inputs = graph.giving(entry).run([probes(policy.recipe, batch)])
        layers = replace(graph, inputs=[entry], nodes=graph.nodes[first:], outputs=graph.outputs[2][0])
        self._network = lambda inputs: layers.run([inputs])

    def simulator(self) -> float:
        """MuJoCo's own step with the victim's actions; four frames of the emulator and their picture; or EnvPool's."""
        if self._policy.recipe.family == "envpool":
            return timed(lambda: self._pool.step(np.zeros(self._batch, np.int32)), 8) / self._batch
        if self._policy.recipe.atari:
            return timed(self._atari, 200)
        core: Any = self._env.unwrapped
        seen, spent = self._env.reset(seed=0)[0], 0.0
        copy = mujoco.MjData(core.model)
        for _ in range(100):
            action = self._policy(torch.as_tensor(seen)[None]).actions.greedy()[0].numpy(force=True)
            mujoco.mj_copyData(copy, core.model, core.data)
            copy.ctrl[:] = action
            spent += timed(lambda: mujoco.mj_step(core.model, copy, core.frame_skip), 1)
            seen = self._env.step(action)[0]
        return spent / 100

    def _atari(self) -> None:
        ale, screens = self._env.get_wrapper_attr("ale"), []
        for frame in range(4):
            ale.act(0)
            screens += [ale.getScreenGrayscale()] if frame >= 2 else []
        cv2.resize(np.maximum(*screens), (84, 84), interpolation=cv2.INTER_AREA)
        if ale.game_over():
            ale.reset_game()

    def forward(self) -> float:
        return timed(lambda: self._network(self._inputs), 10) / self._batch

    def gradient(self) -> float:
        inputs = self._inputs.clone().requires_grad_()
        return timed(lambda: torch.autograd.grad(self._network(inputs)[:, 0].sum(), inputs), 10) / self._batch
