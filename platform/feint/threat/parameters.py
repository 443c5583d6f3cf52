"""The parameters of a `physics` threat, as it states them."""

import re
from typing import Annotated, Literal, Self, TypeAlias, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from feint.base.settings import Keyword, Name, Number, OneOrMany, Settings
from feint.simulators.physics.edits import Kind, Quantity

How: TypeAlias = Literal["range", "scale", "add"]
"""In the order in which they apply, where several parameters change one number."""
AXES = "xyz"
_PATH = re.compile(r"(?!__)[^\W\d]\w*(\.(?!__)\w+|\[\d+\])*")


def _two(written: object) -> object:
    if not isinstance(written, list | tuple) or len(written) != 2:
        raise ValueError(f"is {written!r:.40}; write its two ends, as in [0.9, 1.1]")
    return written


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError(f"[{ends[0]:g}, {ends[1]:g}] is upside down; write the lower end first")
    return ends


Ends = Annotated[tuple[Number, Number], BeforeValidator(_two), AfterValidator(_rising)]
Targets = Annotated[tuple[Name, ...], Field(min_length=1), OneOrMany]


class Parameter(Settings):
    """One quantity, and one of `range`, `add` and `scale`. A quantity is of a name, a pattern, a list or `all`."""

    friction: Targets | None = None
    """Of geoms, or of a body's: the sliding friction of each contact that they take part in."""
    mass: Targets | None = None
    """Of bodies, in kg. Their inertia changes in proportion."""
    center_of_mass: Targets | None = None
    """Of bodies, in metres along their own `axes`."""
    damping: Targets | None = None
    """Of joints."""
    armature: Targets | None = None
    """Of joints: the inertia of their rotors."""
    joint_friction: Targets | None = None
    """Of joints: their dry friction, which is MuJoCo's `frictionloss`."""
    gain: Targets | None = None
    """Of actuators. All of their force changes in proportion, up to its limit."""
    zero: Targets | None = None
    """Of joints: what they read in the model's own pose, which is MuJoCo's `qpos0`."""
    attribute: Targets | None = None
    """A number or an array of your environment, such as `length`, `config.wind` or `model.opt.gravity[2]`."""
    range: Ends | None = None
    """Its least and its greatest value."""
    add: Ends | None = None
    """The least and the most that is added to it."""
    scale: Ends | None = None
    """The least and the most by which it is multiplied."""
    each: StrictBool = False
    """Choose a value for each thing that is named. Otherwise one holds for all of them."""
    axes: Annotated[tuple[Annotated[Literal["x", "y", "z"], Keyword], ...], Field(min_length=1), OneOrMany] | None = (
        None
    )
    """Along which a `center_of_mass` moves, by a value for each. Unless given, all three."""
    rare: StrictBool = False
    """Accept it even if it has no effect on a trial of random play."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        for keys in (get_args(Kind), get_args(How)):
            given = [key for key in keys if getattr(self, key)]
            if len(given) > 1:
                raise ValueError(f"has both `{given[0]}` and `{given[1]}`; give each a parameter of its own")
            if not given:
                raise ValueError(f"needs one of the keys {', '.join(keys)}; add it")
        if self.axes and not self.center_of_mass:
            raise ValueError("`axes` are for a `center_of_mass`; leave them out")
        if self.each and self.friction:
            raise ValueError("`each` does not go with `friction`; give each geom a parameter of its own")
        for path in self.attribute or ():
            if not _PATH.fullmatch(path):
                raise ValueError(f"attribute: {path!r} is no path; write it like length, config.wind or gravity[2]")
        return self

    @property
    def how(self) -> How:
        return next(how for how in get_args(How) if getattr(self, how))

    @property
    def ends(self) -> tuple[float, float]:
        return getattr(self, self.how)

    @property
    def quantity(self) -> Quantity:
        kind = next(kind for kind in get_args(Kind) if getattr(self, kind))
        axes = sorted({AXES.index(axis) for axis in self.axes or AXES}) if self.center_of_mass else [0]
        return Quantity(kind, tuple(dict.fromkeys(getattr(self, kind))), tuple(axes))
