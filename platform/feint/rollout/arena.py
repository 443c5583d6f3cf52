"""Where an attack is trained before it meets the victim's test episodes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import gymnasium

from feint.base.seeds import MAX_EPISODES, Split
from feint.base.trees import Tree
from feint.metrics import RETURN, Metric
from feint.rollout import Attacker, score
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Play, Stepper
from feint.rollout.witness import Tape, Witness
from feint.simulators import spaces_of
from feint.simulators.backends import batched_of
from feint.simulators.batch import open_simulator
from feint.simulators.protocol import Batched
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import has_image, has_large_image
from feint.simulators.twins import open_twin, twin_of
from feint.simulators.twins.agreement import is_real
from feint.threat import Threat
from feint.threat.channels import open_channel
from feint.threat.channels.base import OpenChannel, Site
from feint.threat.surface import Surface
from feint.victims.policy import Policy

_TINY_OBSERVATION = 6


@dataclass(frozen=True)
class Arena:
    """The victim's environment and the threat, with only the policies that the threat's access allows."""

    models: Sequence[Policy]
    """The victim, or in a black box its substitutes."""
    recipe: Recipe
    threat: Threat
    action_mode: Play
    max_steps: int
    units: Tree
    """The raw length of one unit of ε on a vector. It is the victim's, whoever plays."""
    queried: Policy | None = None
    """Under query access with substitutes: the victim, whose outputs a fit may ask for. It must count them."""
    metric: Metric = RETURN
    worst: list[dict[str, Any]] | None = None
    """If given, the worst of all the episodes that are played here are kept in it."""
    practises: bool = False
    """Whether it plays in the environment's faster twin, where there is one."""

    @cached_property
    def spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        return spaces_of(self.recipe)

    @cached_property
    def channel(self) -> OpenChannel:
        return open_channel(self.threat, Site(self.recipe, *self.spaces, self.units, max_steps=self.max_steps))

    @property
    def surface(self) -> Surface:
        return self.channel.surface

    @property
    def pixels(self) -> bool:
        """Whether the attack has images to work on, which makes every step costly."""
        return self.surface.has_pixels if self.threat.traits.differentiable else has_image(self.spaces[0])

    @property
    def large_images(self) -> bool:
        return self.pixels and has_large_image(self.spaces[0])

    def stepper(self, player: int = 0, max_steps: int | None = None, *, copied: bool = True) -> Stepper:
        """One of the models plays, and the attack is handed all of them.

        More environments have a twin to offer if its episodes are never `copied`, by `branch` or `regroup`.
        """
        max_steps = min(max_steps or self.max_steps, self.max_steps)
        make: Callable[..., Stepper] = Stepper
        if self.worst is not None:
            make = partial(Witness, worst=self.worst, cuts_short=max_steps < self.max_steps)
        return make(
            self.models[player],
            self.threat,
            substitutes=self.models if self.threat.access == "black_box" or self.queried else (),
            recipe=self.recipe,
            action_mode=self.action_mode,
            channel=self.channel,
            metric=self.metric,
            spaces=self.spaces,
            max_steps=max_steps,
            simulator=partial(open_twin, copied=copied) if self._twin else open_simulator,
        )

    @property
    def _twin(self) -> Batched | None:
        return twin_of(self.recipe) if self.practises and not self.threat.traits.changes_environments else None

    @property
    def most_rows(self) -> int:
        """In one batch. A simulator that has a size of its own may be the only one that a process can hold."""
        backend = batched_of(self.recipe)
        return (backend and backend.size) or MAX_EPISODES

    @property
    def copies_cheaply(self) -> bool:
        """Whether copies are rows of one simulator's arrays, each with its own draws."""
        if self.threat.traits.changes_environments or self.recipe.wrappers:
            return False
        backend = twin_of(self.recipe) or batched_of(self.recipe)
        return bool(backend and backend.seeds_each_row and not backend.why_not_copied)

    @property
    def is_tiny(self) -> bool:
        """Whether the task has so few numbers, and so fast a simulator, that learning would take most of a fit."""
        return self.copies_cheaply and gymnasium.spaces.flatdim(self.spaces[0]) <= _TINY_OBSERVATION

    def evidence(self) -> list[dict[str, Any]]:
        """The `worst` episodes, as they go in the real environment.

        If a twin played one and the real environment goes otherwise, its perturbations are made again there.
        """
        twin = self._twin
        if twin is None:
            return list(self.worst or ())
        found = []
        for episode in self.worst or ():
            seed, tape = episode["seed"], Tape.of_text(episode["tape"])
            if is_real(twin, self.recipe, seed, tape.actions):
                found.append(episode)
            elif tape.proposals is not None:
                score(replace(self, practises=False, worst=found).stepper(), tape, [seed], [])
        return found

    @property
    def asks_the_victim(self) -> bool:
        """Whether each step played here is a query of the victim."""
        return self.threat.access == "query" and not self.queried

    def costs(self, steps: int) -> dict[str, int]:
        """The facts of a fit that has played so many steps here."""
        return {"simulated_steps": steps, "queries": steps if self.asks_the_victim else 0}

    @property
    def size(self) -> int:
        """The numbers in one perturbation."""
        return len(self.surface.scale)

    @property
    def eps(self) -> float:
        return self.threat.eps

    def play(
        self, attacker: Attacker, seeds: Iterable[int], player: int = 0, max_steps: int | None = None
    ) -> list[float]:
        """The metric of each episode, negated if high is worse. They are one batch, on seeds that count from the first
        fitting seed."""
        episodes = play(self.stepper(player, max_steps), attacker, [Split.FIT + int(seed) for seed in seeds])
        return [self.metric.merit(value) for value in self.metric.values(episodes)]
