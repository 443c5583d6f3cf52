"""Loads a policy that the user brings, tries it, and takes its identity."""

from dataclasses import dataclass
from typing import Any

from feint.assumptions.batches import Batching
from feint.assumptions.environment import TriedEnvironment, try_environment
from feint.assumptions.purity import OBSERVATIONS, Purity, try_policy
from feint.base.digests import digest
from feint.base.errors import InputError, located
from feint.base.origins import origin_of_module
from feint.simulators.backends import batched_of
from feint.simulators.custom import is_custom
from feint.simulators.gym import forget_scripts
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import forget_trials
from feint.simulators.twins import untried_twins
from feint.suite.steps.base import PolicyRef
from feint.suite.steps.user_code import POLICY_FILES
from feint.usercode.identity import Fingerprint, reads
from feint.usercode.identity.plug_ins import forget_plug_ins
from feint.usercode.identity.reloading import reload_edited
from feint.usercode.identity.state import State
from feint.usercode.live import SCHEME, Live, is_live
from feint.victims import load_policy
from feint.victims.inspection import Traits, inspect_policy, probes
from feint.victims.policy import Policy

_environments: dict[str, TriedEnvironment] = {}


def begin_afresh() -> None:
    """Before a run's input is read: forget what an earlier run in this process learned of the user's code."""
    _environments.clear()
    POLICY_FILES.clear()
    forget_plug_ins()
    forget_scripts()
    forget_trials()
    reload_edited()


def tried_environment(recipe: Recipe) -> TriedEnvironment | None:
    """None for one of the libraries' own, which needs no trial."""
    if not is_custom(recipe):
        return None
    key = recipe.model_dump_json()
    if isinstance(recipe.id, Live):
        key += str(id(recipe.id.value))
    if key not in _environments:
        with located(f"the environment {recipe.name}"):
            _environments[key] = try_environment(recipe)
    return _environments[key]


def batching_of(recipe: Recipe) -> Batching:
    """A library's own simulator is taken at its word."""
    if environment := tried_environment(recipe):
        return environment.batching
    backend = None if recipe.wrappers else batched_of(recipe)
    if backend:
        return Batching(True, backend.seeds_each_row, backend.size)
    return Batching(has_twin=any(untried_twins(recipe)))


@dataclass(frozen=True)
class TriedPolicy:
    policy: Policy
    ref: PolicyRef
    traits: Traits


def tried_policy(source: str, env: Recipe | None, trusted: bool, **options: Any) -> TriedPolicy:
    with reads.recording() as opened:
        policy, content = load_policy(source, env, trusted, **options)
        POLICY_FILES.update(file.absolute() for file in policy.files if not policy.script)
        environment = tried_environment(policy.recipe)
        with located(source):
            traits = inspect_policy(policy)
            if not is_live(source) and not _is_own(policy):
                ref = PolicyRef(content, source, env, trusted, content=content, options=options)
                return TriedPolicy(policy, ref, traits)
            purity = try_policy(policy, probes(policy.recipe, OBSERVATIONS))
            fingerprint = _fingerprint(policy, purity, opened)
    # A script's digest is that of its whole file. A zip's stands for what its fingerprint leaves out, such as a critic.
    identity = digest([fingerprint.digest, None if policy.script else content])
    if options:
        identity = digest([identity, options])
    repeats = purity.repeatable and (environment is None or bool(environment.sketch))
    if is_live(source):
        # Workers get feint's copy, since a model may also hold a replay buffer, a logger or open files.
        source = Live.of(policy, source.removeprefix(SCHEME))
        options = {}
    ref = PolicyRef(
        identity, source, env, trusted, content=content, fingerprint=fingerprint, repeats=repeats, options=options
    )
    return TriedPolicy(policy, ref, traits.with_warnings(*purity.warnings))


def _is_own(policy: Policy) -> bool:
    """Whether it runs any code but the libraries'."""
    others = any(origin_of_module(type(part).__module__) != "library" for part in policy.modules())
    return policy.script is not None or policy.names_own_code or others


def _fingerprint(policy: Policy, purity: Purity, opened: reads.Opened) -> Fingerprint:
    uncertainty = "" if purity.repeatable else "its outputs are random"
    behaviour = State({"outputs": purity.outputs}).entries
    return Fingerprint.of(purity.states, behaviour, opened, policy.script, uncertainty=uncertainty)


def refuse_shared(environment: TriedEnvironment | None, remedy: str) -> None:
    if environment and not environment.separate:
        raise InputError(
            f"the instances of {environment.recipe.name} share their state, so episodes that are played together "
            f"disturb each other; make a new environment, with arrays of its own, at each call{remedy}"
        )
