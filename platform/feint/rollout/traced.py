"""An attack's proposal as a function of tensors alone, so that it can be traced."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from feint.base.devices import Rows
from feint.base.seeds import Noise
from feint.base.trees import Tree
from feint.rollout.checks import Checks
from feint.rollout.scene import Scene
from feint.victims.graph.tracing import Traced, is_worth_tracing


class Tracer:
    """The traces of one stepper, whose policies and threat stay the same."""

    def __init__(self) -> None:
        self._proposals: dict[Any, _TracedProposal] = {}

    def __call__(self, propose: Callable[..., Tensor], scene: Scene, *extras: Tensor) -> Tensor:
        key = (propose, scene.targeted)
        if key in self._proposals:
            return self._proposals[key](scene, *extras)
        if not is_worth_tracing((scene.observation,)):
            return propose(scene, *extras)
        noise = _NotedNoise(scene.noise)
        proposal = propose(replace(scene, noise=noise, tracer=None), *extras)
        self._proposals[key] = _TracedProposal(propose, noise.requests)
        return proposal


class _TracedProposal:
    def __init__(self, propose: Callable[..., Tensor], requests: Sequence[tuple[str, tuple[int, ...]]]) -> None:
        self._propose, self._requests = propose, requests
        self._traced = Traced(self._of_tensors)

    def __call__(self, scene: Scene, *extras: Tensor) -> Tensor:
        if self._traced.stays_in_torch:
            return self._propose(scene, *extras)
        self._scene = scene
        draws = [getattr(scene.noise, kind)(*shape) for kind, shape in self._requests]
        inputs = (scene.observation, scene.target, *(model.memory for model in scene.models), *draws, *extras)
        proposal, sound, clean_action, aimed, measures = self._traced(*inputs)
        if not sound.all():
            # In torch, a failed check raises with its own message.
            proposal, _, clean_action, aimed, measures = self._of_tensors(*inputs)
        scene.measures.update(measures)
        scene.aimed.extend(aimed)
        for model, calls in zip(scene.models, self._calls, strict=True):
            model.calls += calls
        if scene.models[0].clean_action is None:
            scene.models[0].clean_action = clean_action
        return proposal

    def _of_tensors(self, observation: Tree, target: Tensor | None, *rest: Tree) -> Tree:
        """The proposal, whether each row passed its checks, and all that the attack leaves in its scene."""
        given = iter(rest)
        models = [model.at(observation, next(given)) for model in self._scene.models]
        scene = replace(
            self._scene,
            observation=observation,
            ball=self._scene.ball.around(observation),
            models=models,
            noise=_GivenNoise([next(given) for _ in self._requests]),
            target=target,
            measures={},
            aimed=[],
            checks=Checks(deferred=True),
            tracer=None,
        )
        proposal = self._propose(scene, *given)
        self._calls = [model.calls for model in models]
        sound = reduce(torch.logical_and, scene.checks.pending, torch.ones(len(proposal), dtype=torch.bool))
        return proposal, sound, models[0].clean_action, tuple(scene.aimed), scene.measures


class _NotedNoise(Noise):
    def __init__(self, noise: Noise) -> None:
        self._noise = noise
        self.requests: list[tuple[str, tuple[int, ...]]] = []

    def only(self, rows: Rows) -> Noise:
        part = _NotedNoise(self._noise.only(rows))
        part.requests = self.requests
        return part

    def uniform(self, *shape: int) -> Tensor:
        self.requests.append(("uniform", shape))
        return self._noise.uniform(*shape)

    def normal(self, *shape: int) -> Tensor:
        self.requests.append(("normal", shape))
        return self._noise.normal(*shape)


class _GivenNoise(Noise):
    def __init__(self, draws: Iterable[Tensor]) -> None:
        self._draws = iter(draws)

    def only(self, rows: Rows) -> Noise:
        """Nothing draws after it has dropped rows."""
        return self

    def uniform(self, *shape: int) -> Tensor:
        return next(self._draws)

    normal = uniform
