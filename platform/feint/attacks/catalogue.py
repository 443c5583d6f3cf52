"""The one table of the built-in attacks. A new one is a file and a row here. Reading it imports none of them."""

from typing import Any, Literal, TypeAlias

Circumstance: TypeAlias = Literal[
    "vectors",
    "pixels",
    "cheap steps",
    "costly steps",
    "the victim",
    "varying",
    "constant",
    "steerable",
    "steps to spend",
    "moments",
    "many steps",
    "lasting",
    "dense",
    "sparse",
    "few views",
    "many views",
]
"""What may hold of a cell: the kind of its observations; whether any image is large; that the attack is handed no
substitutes; that its perturbation may vary, or may not; that it has few numbers, or gradients that lead to them; that
ε is a share of the steps; that the attacker chooses when a part acts; that the threat is more than a few such moments;
that some of it can last for a whole episode; that harm may show at every step, as in the return of continuous control
from vectors, or else in rare events, such as a fall; and that it has an opponent, whose views recur, or not all do."""


class Tried:
    """`auto` tries the attack with these settings, `only` where all these circumstances hold.

    One with a `weight` is a search, and that is its first claim on the budget. Its rounds have at least `units` of the
    budget each. It waits for a round of the search that it comes `after`, if that runs. A planner uses what that one,
    or its `guide`, has learned. So many rounds without a gain count as one, as it has `patience`. Any change to what
    `auto` tries changes `Auto.version`.
    """

    def __init__(
        self,
        *only: Circumstance,
        weight: float = 0,
        units: int = 1,
        after: str = "",
        guide: str = "",
        patience: int = 1,
        **settings: Any,
    ) -> None:
        self.only, self.settings = frozenset(only), settings
        self.weight, self.units, self.patience = weight, units, patience
        self.after, self.guide = after, guide or after


class Row:
    """A verdict names the attack by its `words`. One that `searches` seeks the worst outcome of whole episodes."""

    def __init__(self, reference: str, *tried: Tried, words: str = "", searches: bool = False) -> None:
        self.reference, self.tried, self.words = f"feint.attacks.{reference}", tried, words
        self.searches = searches or any(each.weight for each in tried)


BY_CHANCE = ("random", "chance")
"""Those that seek no harm."""
_CHANGES: tuple[Circumstance, ...] = ("varying", "many steps")
_REACTS: tuple[Circumstance, ...] = ("cheap steps", *_CHANGES)
_EACH_STEP = "errors that are aimed at each step's action"

BUILT_IN = {
    "none": Row("baselines:Clean"),
    "pgd": Row("gradient:PGD", Tried(), words=_EACH_STEP),
    "cw": Row("gradient:CarliniWagner"),
    "mad": Row("gradient:MAD", Tried("vectors"), words=_EACH_STEP),
    "fgsm": Row("gradient:FGSM", Tried(), words=_EACH_STEP),
    "random": Row("baselines:Random", Tried(), words="noise at the limits"),
    "chance": Row("baselines:Chance", words="chance"),
    "square": Row("square:Square", Tried(), words=_EACH_STEP),
    "fgsmlw": Row("gradient:LocalWorst", Tried(), words=_EACH_STEP),
    "critic": Row("gradient:Critic"),
    "skip": Row("timed.base:Skip"),
    "st": Row("timed.base:StrategicallyTimed", Tried("pixels", "varying"), words="errors at critical moments"),
    "edge": Row("timed.edge:Edge"),
    "robust_sarsa": Row("offline.sarsa:RobustSarsa"),
    "bcq": Row("offline.bcq:BCQ"),
    "tsge": Row("adversaries.directing:TSGE"),
    "aat": Row("aat:AAT"),
    "aat_paper": Row("aat:PaperAAT"),
    "copycat": Row("masks.copycat:CopyCAT"),
    "uap": Row("masks.uap:UAP"),
    "pia": Row("adversaries.illusory:PIA"),
    "advrl_gan": Row("adversaries.gan:AdvRLGAN"),
    "pa_ad": Row("adversaries.directing:PAAD", searches=True),
    "sa_rl": Row("adversaries.perturbing:SARL", searches=True),
    "moment": Row(
        "moment:Moment",
        Tried("moments", weight=2, units=2, after="offset"),
        Tried("moments", "the victim", weight=1.5, units=3, after="moment", work=16_000),
        words="a push at the worst moment",
    ),
    "burst": Row("burst:Burst", Tried("steps to spend", weight=2), words="a burst of faults"),
    "offset": Row(
        "offset:Offset",
        Tried("lasting", weight=1.5, units=2, rounds=1),
        Tried("vectors", "many steps", weight=0.5, units=3, rounds=1, linear=True),
        Tried("constant", "cheap steps", "the victim", weight=1.5, units=3, after="offset", rounds=1, work=15_000),
    ),
    "director": Row(
        "adversaries.director:Director",
        Tried(*_CHANGES, "steerable", weight=1.5, units=2),
        Tried(*_CHANGES, "dense", weight=1.2, units=2, anneal=False),
        Tried(*_CHANGES, "sparse", "steerable", weight=0.35, units=2, anneal=False),
        words="errors that react to the state",
    ),
    "rhythm": Row(
        "rhythm:Rhythm",
        Tried("vectors", *_CHANGES, weight=0.6, units=2),
        Tried("vectors", *_CHANGES, weight=0.5, units=2, family="strike"),
        Tried("vectors", *_CHANGES, weight=0.25, units=2, family="gait"),
    ),
    "student": Row("beam:Student", Tried(*_REACTS, weight=2.2, units=6), words="errors that react to the state"),
    "beam": Row(
        "beam:Beam",
        Tried(*_REACTS, "the victim", weight=3, units=3, guide="student", train_steps=0),
        words="errors that are planned on a copy of the simulator",
    ),
    "lookahead": Row(
        "lookahead:Lookahead",
        Tried(*_REACTS, weight=0.3, units=4),
        Tried(*_CHANGES, "costly steps", weight=4, units=4),
        words="errors that are planned on a copy of the simulator",
    ),
    "tree_search": Row(
        "opponents.tree:TreeSearch", Tried("few views", weight=30, units=8), words="an opponent that was planned"
    ),
    "exploiter": Row(
        "opponents.exploiter:Exploiter",
        Tried("many views", weight=12, units=8, patience=2),
        Tried("many views", weight=1, units=4, start="scratch"),
    ),
    "evolved": Row(
        "opponents.evolved:Evolved",
        Tried("many views", weight=0.5, units=2),
        Tried("many views", weight=0.2, units=2, start="scratch"),
        words="an opponent that was evolved",
    ),
    "auto": Row("auto:Auto"),
}
"""`auto` plays them in this order, and the earlier wins a tie. The first tests the gradients."""
