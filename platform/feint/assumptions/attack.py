"""Tries a user's attack for a few steps, so that a mistake in it is found before any work."""

from feint.attacks import NamedAttack
from feint.attacks.learned import attacker_of
from feint.base.errors import InputError, brief
from feint.rollout.arena import Arena
from feint.simulators.custom import PrivateGenerators

_STEPS = 2


def try_attack(named: NamedAttack, arena: Arena, episodes: int) -> None:
    try:
        with PrivateGenerators(0):
            arena.play(attacker_of(named, None, arena), range(episodes), max_steps=_STEPS)
    except Exception as error:
        raise InputError(brief(error)) from error
