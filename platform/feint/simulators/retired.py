"""Ids that Gymnasium no longer makes."""

import re

import gymnasium
from gymnasium.envs.registration import get_env_id


def _is_made(spec: gymnasium.envs.registration.EnvSpec) -> bool:
    """MuJoCo's -v2 and -v3 are still registered, with a function that only raises."""
    return getattr(spec.entry_point, "__module__", "") != "gymnasium.envs"


def is_mujoco(env_id: str) -> bool:
    return "mujoco" in str(getattr(gymnasium.registry.get(env_id), "entry_point", ""))


def ran_on_mujoco_py(env_id: str) -> bool:
    """Gym moved to MuJoCo's own bindings with -v4."""
    return env_id.endswith(("-v2", "-v3")) and is_mujoco(successor(env_id) or "")


def successor(env_id: str) -> str | None:
    """The nearest later version, if this one is retired."""
    parts = re.fullmatch(r"(\w+)-v(\d+)", env_id)
    if parts is None or (env_id in gymnasium.registry and _is_made(gymnasium.registry[env_id])):
        return None
    name = parts[1]
    version = int(parts[2])
    specs = (spec for spec in gymnasium.registry.values() if (spec.namespace, spec.name) == (None, name))
    later = [spec.version for spec in specs if (spec.version or 0) > version and _is_made(spec)]
    return get_env_id(None, name, min(filter(None, later))) if later else None
