"""stable-baselines3 and sb3-contrib: a zip, or a folder of the RL Zoo or the hub. Loading one runs code."""

from pathlib import Path

from feint.base.digests import digest
from feint.base.errors import needs_extra
from feint.envs.recipe import Recipe
from feint.victims.policy import Policy
from feint.victims.sb3.archive import Archive, models_at
from feint.victims.sb3.environment import Setting
from feint.victims.sb3.sidecars import Sidecars


def claims(source: str) -> bool:
    return bool(models_at(Path(source)))


def load(source: str, env: Recipe | None) -> tuple[Policy, str]:
    with needs_extra("sb3"):
        from feint.victims.sb3.policy import SB3Policy

    archive = Archive.find(Path(source))
    sidecars = Sidecars(archive)
    network = archive.network()
    setting = Setting(archive, sidecars, env, masked=SB3Policy.masks(network))
    policy = SB3Policy(network, setting.recipe, setting.normalizer)
    policy.description = f"stable-baselines3 {sidecars.algorithm or type(network).__name__}, from {archive.path.name}"
    policy.references = (*sidecars.references(), *archive.references())
    policy.notices, policy.warnings = tuple(setting.notices), tuple(sidecars.warnings)
    policy.files = (archive.path, *sidecars.files())
    policy.names_own_code = bool(archive.pickles.users_code())
    policy.compare_with_predict()
    return policy, digest([archive.digest(), sidecars.digest])
