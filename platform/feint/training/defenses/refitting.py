"""Fits an attack on the learner as it stands, in the training's own process."""

from collections.abc import Set
from pathlib import Path

from feint.attacks import SingleAttack
from feint.attacks.adversaries.base import Adversary
from feint.attacks.base import Attack
from feint.attacks.collection import Collection
from feint.attacks.learned import LearnedAttack
from feint.base.errors import InputError
from feint.base.seeds import MAX_SEED
from feint.base.temporary import temporary_folder
from feint.datasets.reader import Dataset, Shard
from feint.learning.stage import Product, fitted_here
from feint.rollout import Attacker
from feint.rollout.arena import Arena

_NOTHING = Product({})
"""What an attack that does not learn has learned."""


def check_usable(named: SingleAttack, offers: Set[str]) -> None:
    attack = named.attack
    if lacking := attack.requires_at_test - offers:
        need = min(lacking).replace("_", " ")
        raise InputError(f"{named.name} needs {need}, which a learner does not offer; choose one such as offset")
    if named.loads:
        raise InputError(f"{named.name} is fitted on the learner; leave out its `load`")
    if getattr(getattr(attack, "data", None), "quality", None):
        raise InputError(f"{named.name} learns from all its data here; leave out `quality`")


def for_turn(attack: Attack, steps: int, seed: int) -> Attack:
    """With a seed of its own, and with `steps` to train for unless the user has given them."""
    changes = {}
    if hasattr(attack, "seed"):
        changes["seed"] = (attack.seed + seed) % MAX_SEED
    if getattr(attack, "train_steps", 0) is None:
        changes["train_steps"] = max(steps // getattr(attack, "rounds", 1), 1)
    return attack.model_copy(update=changes)


def product_of(attack: Attack, arena: Arena, previous: Product | None = None) -> Product:
    """An RL adversary goes on from `previous`. Any other attack starts afresh."""
    if not isinstance(attack, LearnedAttack):
        return _NOTHING
    if isinstance(attack, Adversary) and previous is not None:
        return attack.trained_further(previous, arena)
    with temporary_folder() as folder:
        collection = attack.collection()
        return fitted_here(attack, arena, _dataset(collection, arena, folder) if collection else None)


def attacker_from(attack: Attack, product: Product, arena: Arena) -> Attacker:
    return attack.attacker(product, arena) if isinstance(attack, LearnedAttack) else attack.fresh()


def _dataset(collection: Collection, arena: Arena, folder: Path) -> Dataset:
    mix = [named.attack for named in collection.attackers]
    attackers = [attacker_from(attack, product_of(attack, arena), arena) for attack in mix]
    episodes = []
    for index, quota in enumerate(collection.quotas(players=1)):
        shard = folder / str(index)
        shard.mkdir()
        collection.collect(arena, attackers, quota, shard, lambda _: None)
        episodes += Shard(shard, quota.player).episodes
    return Dataset(episodes, arena)
