"""The one table of the built-in attacks. A new one is a file and a row here. Reading it imports none of them."""

from typing import Any, Literal, TypeAlias

Circumstance: TypeAlias = Literal[
    "vectors",
    "pixels",
    "the victim",
    "varying",
    "stated limits",
    "no gradients",
    "steps to spend",
    "short episodes",
    "long episodes",
    "moments",
    "many steps",
    "several parts",
    "lasting",
]
"""What may hold of a cell: the kind of its observations; that the attack is handed no substitutes; that its
perturbation need not be constant; that the threat has sensors, a `change` or another channel; that no gradient
of the policy leads to a perturbation; that ε is a share of the steps; whether an episode lasts 20 steps at most; that
the attacker chooses when a part acts; that the threat is more than a few such moments; that it has several parts;
and that some of it can last for a whole episode."""


class Tried:
    """`auto` tries the attack with these settings, `only` where all these circumstances hold.

    The tiers run from 1 to 6, cheapest first. Any change to what it tries changes `Auto.version`.
    """

    def __init__(self, tier: int, *only: Circumstance, **settings: Any) -> None:
        self.tier, self.only, self.settings = tier, frozenset(only), settings


class Row:
    """An attack that `searches` seeks the worst outcome of whole episodes, and not only of each step."""

    def __init__(self, reference: str, *tried: Tried, searches: bool = False) -> None:
        self.reference, self.tried, self.searches = f"feint.attacks.{reference}", tried, searches


BY_CHANCE = ("random", "chance")
"""Those that seek no harm."""
_REACTS: tuple[Circumstance, ...] = ("vectors", "varying", "many steps")
_PLANS: tuple[Circumstance, ...] = (*_REACTS, "the victim")
"""A plan for a whole episode holds only for the policy that it was made on."""

BUILT_IN = {
    "none": Row("baselines:Clean"),
    "pgd": Row("gradient:PGD", Tried(1)),
    "cw": Row("gradient:CarliniWagner", Tried(1)),
    "mad": Row("gradient:MAD", Tried(1, "vectors")),
    "fgsm": Row("gradient:FGSM", Tried(1)),
    "random": Row("baselines:Random", Tried(1)),
    "chance": Row("baselines:Chance"),
    "square": Row("square:Square", Tried(3)),
    "fgsmlw": Row("gradient:LocalWorst", Tried(3)),
    "critic": Row("gradient:Critic", Tried(3)),
    "skip": Row("timed.base:Skip"),
    "st": Row("timed.base:StrategicallyTimed", Tried(3, "pixels", "varying")),
    "edge": Row("timed.edge:Edge"),
    "robust_sarsa": Row("offline.sarsa:RobustSarsa", Tried(6, "varying")),
    "bcq": Row("offline.bcq:BCQ"),
    "tsge": Row("adversaries.directing:TSGE", Tried(6, "varying")),
    "aat": Row("aat:AAT", Tried(6, "varying")),
    "aat_paper": Row("aat:PaperAAT"),
    "copycat": Row("masks.copycat:CopyCAT", Tried(6, "varying")),
    "uap": Row("masks.uap:UAP"),
    "pia": Row("adversaries.illusory:PIA"),
    "advrl_gan": Row("adversaries.gan:AdvRLGAN"),
    "moment": Row(
        "moment:Moment",
        Tried(1, "moments"),
        Tried(3, "moments", "several parts", with_offset=True),
        Tried(5, "moments", "the victim", work=16_000),
        Tried(6, "moments", "the victim", seed=1, train_steps=1_000_000, work=100_000),
        searches=True,
    ),
    "offset": Row(
        "offset:Offset",
        Tried(2, "stated limits", "lasting", rounds=1),
        Tried(4, "many steps"),
        Tried(5, "vectors", "many steps", rounds=3),
        Tried(6, rounds=6),
        searches=True,
    ),
    "burst": Row("burst:Burst", Tried(2, "steps to spend"), searches=True),
    "pa_ad": Row(
        "adversaries.directing:PAAD",
        Tried(5, "varying", "many steps", patience=150_000),
        Tried(6, "varying", seed=1, steps=3),
        searches=True,
    ),
    "sa_rl": Row(
        "adversaries.perturbing:SARL",
        Tried(5, *_REACTS, "no gradients", patience=150_000),
        Tried(6, *_REACTS),
        searches=True,
    ),
    "student": Row("beam:Student", Tried(5, *_REACTS), Tried(6, *_REACTS, seed=1), searches=True),
    "beam": Row(
        "beam:Beam",
        Tried(4, *_PLANS, "long episodes", train_steps=0, work=15_000),
        # There that work would pay for the widest beam, and `quick` would be as slow as `standard`.
        Tried(4, *_PLANS, "short episodes", train_steps=0, work=15_000, widest=64),
        Tried(5, *_PLANS),
        Tried(6, *_PLANS, seed=1, work=240_000),
        searches=True,
    ),
    "lookahead": Row(
        "lookahead:Lookahead", Tried(5, "varying", "many steps"), Tried(6, "varying", plans=48), searches=True
    ),
    "auto": Row("auto:Auto"),
}
"""Within a tier `auto` plays them in this order, and the earlier wins a tie. The first tests the gradients."""
