"""Policies, and the loaders that find one from a path."""

from pathlib import Path
from typing import Protocol

from feint.envs.recipe import Recipe
from feint.errors import InputError, brief, located
from feint.registry import Registry
from feint.victims.policy import Policy


class Loader(Protocol):
    """One file format. A module with these functions will do."""

    def claims(self, source: str) -> bool: ...

    def load(self, source: str, env: Recipe | None) -> tuple[Policy, str]:
        """The policy, and a digest of all that its behaviour depends on. `env` replaces its own recipe."""


LOADERS: Registry[Loader] = Registry(
    "loader", card="feint.victims.card", python="feint.victims.python", rllib="feint.victims.rllib"
)


def load_policy(source: str, env: Recipe | None = None) -> tuple[Policy, str]:
    """The frozen policy at `source`, in evaluation mode, and its digest."""
    with located(source):
        for name in LOADERS.names():
            if LOADERS[name].claims(source):
                try:
                    policy, content = LOADERS[name].load(source, env)
                except InputError:
                    raise
                except Exception as error:
                    raise InputError(f"does not load ({brief(error)}); if it is cut off, copy it again") from error
                return policy.eval().requires_grad_(False), content
        found = "this is no policy that feint reads" if Path(source).exists() else "no such file or folder"
        raise InputError(f"{found}; give a card folder, an RLlib checkpoint folder, or file.py:function")
