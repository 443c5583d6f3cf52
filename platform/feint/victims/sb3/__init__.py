"""stable-baselines3 and sb3-contrib: a zip, or a folder of the RL Zoo or the hub. Loading one runs code."""

from pathlib import Path
from typing import Any

import gymnasium

from feint.base.digests import digest
from feint.base.errors import InputError, needs_extra
from feint.base.temporary import temporary_folder
from feint.simulators.recipe import Recipe
from feint.victims.policy import Policy
from feint.victims.sb3.archive import Archive, models_at
from feint.victims.sb3.environment import TrainingEnvironment
from feint.victims.sb3.sidecars import Sidecars


def claims(source: str) -> bool:
    return bool(models_at(Path(source)))


def load(source: str, env: Recipe | None, whole: bool = False) -> tuple[Policy, str]:
    with needs_extra("sb3"):
        from feint.victims.sb3.policy import SB3Policy

    archive = Archive.find(Path(source))
    sidecars = Sidecars(archive)
    network = archive.network(whole)
    trained_in = TrainingEnvironment(archive, sidecars, env, masked=SB3Policy.masks(network))
    policy = SB3Policy(network, trained_in.recipe, trained_in.normalizer)
    policy.description = f"stable-baselines3 {sidecars.algorithm or type(network).__name__}, from {archive.path.name}"
    policy.references = (*sidecars.references(), *archive.references())
    policy.notices = tuple(trained_in.notices)
    policy.warnings = tuple(sidecars.warnings)
    policy.files = (archive.path, *sidecars.files())
    policy.names_own_code = bool(archive.pickles.users_code())
    policy.compare_with_predict()
    return policy, digest([archive.digest(), sidecars.digest])


def from_model(model: Any, env: Recipe | None) -> Policy:
    """A model in memory, with the `VecNormalize` of its environment. It is read as the files that it would save."""
    with temporary_folder() as folder:
        model.save(folder / "model.zip")
        if normalizer := model.get_vec_normalize_env():
            normalizer.save(str(folder / "vecnormalize.pkl"))
        policy = load(str(folder), env or _environment_of(model), whole=True)[0]
    policy.description = f"stable-baselines3 {type(model).__name__}"
    policy.files = ()
    return policy


def _environment_of(model: Any) -> Recipe:
    spec = model.get_env().get_attr("spec", 0)[0] if model.get_env() else None
    if spec is None:
        raise InputError("the model has no environment that was made from an id; give `env`")
    wrappers = [wrapper.name for wrapper in spec.additional_wrappers if wrapper.name != "Monitor"]
    if wrappers:
        raise InputError(f"the model's environment is wrapped in {', '.join(wrappers)}; give `env`, with its wrappers")
    registered = gymnasium.spec(spec.id)
    arguments = {key: value for key, value in spec.kwargs.items() if value != registered.kwargs.get(key)}
    arguments.pop("render_mode", None)
    if spec.max_episode_steps != registered.max_episode_steps:
        arguments["max_episode_steps"] = spec.max_episode_steps
    return Recipe.parse({"id": spec.id, "kwargs": arguments})
