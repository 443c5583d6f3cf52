"""Loads and checks every policy of a suite, so that wrong input is found before any work."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from gymnasium.spaces import Box

from feint.envs import make_env, outline_of
from feint.envs.recipe import Recipe
from feint.envs.spaces import TeamSpace, is_image, space_tree
from feint.errors import InputError, located
from feint.rollout.stepper import units_of
from feint.suite.schema import ROLES, PolicySource, Suite
from feint.suite.steps import PolicyRef
from feint.suite.train_step import Train
from feint.threat import SurfaceChoice
from feint.threat.surface import Surface
from feint.trees import leaves
from feint.victims import load_policy
from feint.victims.inspection import Traits, inspect_policy, restorable
from feint.victims.policy import ActionMode, Policy


@dataclass(frozen=True)
class Subject:
    """A victim, a substitute or a target: what is known of it before anything runs."""

    name: str
    origin: PolicyRef | Train
    recipe: Recipe
    action_mode: ActionMode
    traits: Traits
    normalized: frozenset[str]
    """The paths of the leaves that a normaliser scales."""
    software: dict[str, str]
    longest: int
    notices: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()

    @property
    def pixels(self) -> bool:
        """Whether its observations hold an image."""
        return any(map(is_image, leaves(space_tree(self.traits.observation_space)).values()))

    @property
    def source(self) -> str:
        """What its `files` were read for."""
        return str(self.origin.training.start_from if isinstance(self.origin, Train) else self.origin.source)

    @cached_property
    def restorable(self) -> bool:
        return not isinstance(self.traits.observation_space, TeamSpace) and restorable(self.recipe)

    def lacks(self, needs: Set[str]) -> str:
        """Why a defence or a detector with these needs cannot serve it, if it cannot."""
        space = self.traits.observation_space
        has = {*self.traits.offers, *["images"] * is_image(space), *["array"] * isinstance(space, Box)}
        wanted = {"images": "observations that are one image or one stack", "array": "observations that are one array"}
        return next((f"needs {wanted.get(need, need)}, and {self.name} has none" for need in sorted(needs - has)), "")

    def missing(self) -> str:
        """What this machine lacks to play it. A plan needs none of that, and a cluster may have it."""
        if not isinstance(self.traits.observation_space, TeamSpace):
            return ""
        with make_env(self.recipe) as env:
            return env.get_wrapper_attr("missing")()

    def eps_unit(self, choice: SurfaceChoice) -> str:
        """Raises `InputError` if its observations have no such surface."""
        surface = Surface(self.traits.observation_space, choice, None, self.recipe.stacked)
        return "pixel" if surface.pixels else "normalized" if self.normalized & set(surface.paths) else "raw"


class Subjects(NamedTuple):
    victims: dict[str, Subject]
    substitutes: dict[str, Subject]
    targets: dict[str, Subject]


def check_subjects(suite: Suite) -> Subjects:
    victims, substitutes, targets = (
        {name: _subject(suite, f"{role}.{name}", name, source) for name, source in getattr(suite, role).items()}
        for role in ROLES
    )
    if suite.sticky is not None and not any(victim.recipe.atari for victim in victims.values()):
        raise InputError("sticky: is for Atari, and no victim plays it; leave it out")
    for named in suite.detectors:
        if all(lacks := [victim.lacks({"array", *named.settings.needs}) for victim in victims.values()]):
            raise InputError(f"detectors: {named.name} {lacks[0]}; leave it out")
    for index, threats in enumerate(suite.threats):
        with located(f"threats[{index}].surface"):
            _check_surface(threats.surface, list(victims.values()))
        for name in suite.substitutes_of(threats):
            with located(f"substitutes.{name}"):
                _check_view(substitutes[name], list(victims.values()))
        if threats.target in targets:
            with located(f"targets.{threats.target}"):
                _check_view(targets[threats.target], list(victims.values()))
    return Subjects(victims, substitutes, targets)


def _subject(suite: Suite, key: str, name: str, source: PolicySource) -> Subject:
    if source.train is None:
        with located(f"{key}.load"):
            return loaded_subject(suite, name, source)[0]
    training, start, content = source.train, None, None
    with located(f"{key}.train"):
        if training.start_from:
            with located("start"):
                start, content = load_policy(training.start_from, training.env, suite.trust_remote_code)
        traits = training.traits()
    software, longest = _simulator(training.env, suite)
    versions = software | {training.library: version(training.library)}
    return Subject(
        name=name,
        origin=Train(f"train {name}", suite.threads, versions, training, content),
        recipe=training.env.with_sticky(suite.sticky),
        action_mode=source.action_mode or "greedy",
        traits=traits,
        normalized=frozenset([""] if training.normalize or (start and start.normalizer) else []),
        software=software,
        longest=longest,
        files=start.files if start else (),
    )


def loaded_subject(suite: Suite, name: str, source: PolicySource) -> tuple[Subject, Policy]:
    assert source.load is not None
    policy, content = load_policy(source.load, source.env, suite.trust_remote_code)
    with located(source.load):
        traits = inspect_policy(policy)
    software, longest = _simulator(policy.recipe, suite)
    subject = Subject(
        name=name,
        origin=PolicyRef(content, source.load, source.env, suite.trust_remote_code),
        recipe=policy.recipe.with_sticky(suite.sticky),
        action_mode=source.action_mode or policy.action_mode,
        traits=traits,
        normalized=frozenset(leaves(units_of(policy))),
        software=software,
        longest=longest,
        notices=policy.notices,
        files=policy.files,
    )
    return subject, policy


def _simulator(recipe: Recipe, suite: Suite) -> tuple[dict[str, str], int]:
    """The software that plays it, and the most steps that an episode can have."""
    *_, limit, software = outline_of(recipe)
    return software | {"torch": version("torch")}, min(limit or suite.max_steps, suite.max_steps)


def _check_surface(choice: SurfaceChoice, victims: list[Subject]) -> None:
    """A surface that only some victims have gives the others `not_applicable` rows. One that none has is a mistake."""
    errors = []
    for victim in victims:
        try:
            victim.eps_unit(choice)
        except InputError as error:
            errors.append(error)
    if len(errors) == len(victims):
        raise errors[0]


def _check_view(other: Subject, victims: list[Subject]) -> None:
    """A substitute or a target serves the victims of its own environment, and must see and act as they do."""
    served = [victim for victim in victims if victim.recipe.name == other.recipe.name]
    if not served:
        raise InputError(f"it plays {other.recipe.id}, which no victim does; use one from the victim's environment")
    for victim in served:
        own, theirs = other.recipe.view(), victim.recipe.view()
        for key in own:
            if own[key] != theirs.get(key):
                raise InputError(
                    f"its {key} is {own[key]!r}, and that of the victim {victim.name!r} is {theirs.get(key)!r}; "
                    "use a policy with the victim's preprocessing"
                )
