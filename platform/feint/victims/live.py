"""A policy that was given from Python as an object."""

from collections.abc import Sequence

from feint.base.digests import digest
from feint.simulators.recipe import Recipe
from feint.usercode.live import is_live, value_of
from feint.victims.objects import as_policy
from feint.victims.policy import Policy

claims = is_live
OPTIONS = ("output",)


def load(source: str, env: Recipe | None, output: Sequence[str] = ()) -> tuple[Policy, str]:
    """It has no file to digest. Its identity is the fingerprint that is taken when it is tried."""
    return as_policy(value_of(source), env, output), digest(source)
