"""The keys of a suite's threats, and a file that holds only those."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from feint.base.errors import InputError, located, unknown
from feint.base.settings import Name, NonNegative, OneOrMany, Settings, absolute, listed
from feint.base.yaml_text import read_yaml
from feint.threat import Rules, Threat, states_limits
from feint.threat.channel import channel_named
from feint.usercode.named import name_of
from feint.usercode.user_classes import relative_to

WORST = "worst"


class Threats(Rules):
    """One threat for each ε."""

    eps: Annotated[tuple[NonNegative, ...], Field(min_length=1), OneOrMany]
    """A budget or a list of them, such as 0.03, 1e-3 or 1/255. For `sensors` with tolerances it is 1 unless given."""
    name: Name | None = None
    """For the tables."""
    envs: Annotated[tuple[Name, ...], OneOrMany] = ()
    """Only the victims of these environments face it. An id may leave out its version, as in `Hopper`."""
    substitutes: Annotated[tuple[Name, ...], OneOrMany] = ()
    """Names from the suite's `substitutes`. Unless given, all of them in a `black_box`, and none under `query`."""
    target: Name | None = None
    """The goal is then to make the victim act as this policy of the suite's `targets` does, or take its own `worst`
    action. Only `random`, `fgsm`, `pgd`, `square` and `copycat` aim."""
    breaking: bool = False
    """Also search below the largest `eps` for the smallest that halves the return, for each attack."""
    weakest: bool = False
    """Also rank its sensors, parameters and parts, and find the multiple at which each breaks the victim."""
    certify: bool = False
    """Also bound, for each `eps`, what any perturbation could do to the victim's actions and its return."""
    scale_of: str | None = None
    """The folder of a finished run, relative to the suite file. ε then has the physical size that it had there,
    whatever this victim's normaliser, so that the two runs can be compared. Or a robust policy of the zoo, whose
    normaliser then sets the size."""

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        self.check_limits()
        if self.units and self.scale_of:
            raise ValueError("give `units` or `scale_of`, not both")
        if self.scale_of and not self.is_plain:
            raise ValueError("`scale_of` is for a normaliser's units, and this threat has its own; leave it out")
        if self.substitutes and self.access == "white_box":
            raise ValueError("`substitutes` need `access: black_box` or `query`; add it, or leave them out")
        for key in ("breaking", "weakest"):
            if getattr(self, key) and not self.seeks_harm:
                raise ValueError(
                    f"`{key}` searches below `eps` for a loss; give an ε above 0, and no policy as `target`"
                )
        if self.weakest and not self.has_tolerances:
            raise ValueError("`weakest` ranks parts by their limits; give `sensors` or `together`, or leave it out")
        for key in ("target", "certify"):
            if getattr(self, key) and not self.traits.differentiable:
                raise ValueError(f"`{key}` is for errors in the observation; leave out it or `channel`")
        if self.traits.seating and (self.breaking or self.weakest):
            raise ValueError("an opponent has no ε below which to search; leave out `breaking` and `weakest`")
        for eps in self.eps:
            self.traits.check_eps(eps)
        return self

    @property
    def seeks_harm(self) -> bool:
        return self.target in (None, WORST) and max(self.eps) > 0

    @property
    def brings_code(self) -> bool:
        """Whether a channel in it is the user's own."""
        return any(part.channel.brought for part in self.each()[0].parts)

    def is_for(self, env_id: str) -> bool:
        return not self.envs or any(env_id == name or env_id.startswith(f"{name}-v") for name in self.envs)

    def each(self) -> list[Threat]:
        rules = {key: getattr(self, key) for key in Rules.model_fields}
        return [Threat.model_construct(**rules, eps=eps + 0.0) for eps in self.eps]


def parameters_of(threat: Threat) -> set[str]:
    """Those of its elements that hold for an episode."""
    return {name for name in threat.elements if threat.only([name]).is_constant}


def speaks_of_chance(written: list[Any], together: bool) -> bool:
    """Of threats that have not been checked yet: whether one has a `distribution`, several parts, pushes or physics.
    If they are played `together`, different channels are several parts."""
    threats = [threat for threat in written if isinstance(threat, dict)]
    stated = ("distribution" in threat or (states_limits(threat) and "sensors" not in threat) for threat in threats)
    return (any(stated) and not only_plays(written)) or (together and len(_channels(written)) > 1)


def only_plays(written: list[Any]) -> bool:
    """Of such threats: whether all are opponents, which never come by chance."""
    return all(channel_named(name).needs_a_game for name in _channels(written))


def _channels(written: list[Any]) -> set[str]:
    threats = (threat for threat in written if isinstance(threat, dict))
    return {str(name_of(threat.get("channel", "observation"))).strip().lower() for threat in threats}


def _with_sensors_by_name(written: Any) -> list[Any]:
    """A threat or a part may only name its sensors, if another defines them."""
    defined: dict[str, list[Any]] = {}

    def note(part: dict[str, Any]) -> dict[str, Any]:
        for name, sensor in part["sensors"].items() if isinstance(part.get("sensors"), dict) else ():
            defined.setdefault(str(name), []).append(sensor)
        return part

    def write_out(part: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(part.get("sensors"), list | tuple | str):
            return part
        needs_tolerances = states_limits(part)
        sensors = {str(name): _defined(name, defined, needs_tolerances) for name in listed(part["sensors"])}
        return part | {"sensors": sensors}

    _each_part(note, written)
    return _each_part(write_out, written)


def _each_part(function: Callable[[dict[str, Any]], dict[str, Any]], threats: Any) -> list[Any]:
    def mapped(threat: Any) -> Any:
        if isinstance(threat, dict) and isinstance(threat.get("together"), list | tuple):
            return threat | {"together": [function(x) if isinstance(x, dict) else x for x in threat["together"]]}
        return function(threat) if isinstance(threat, dict) else threat

    return list(map(mapped, listed(threats)))


def _defined(name: Any, defined: dict[str, list[Any]], needs_tolerance: bool) -> Any:
    if not defined or not isinstance(name, str | int):
        raise InputError('sensors: write a mapping by name, such as {gyro: {features: "3:6", tolerance: 0.2}}')
    if str(name) not in defined:
        raise unknown("sensor", name, defined)
    first, *others = (
        {key: value for key, value in sensor.items() if needs_tolerance or key != "tolerance"}
        if isinstance(sensor, dict) and len(defined[str(name)]) > 1
        else sensor
        for sensor in defined[str(name)]
    )
    if any(other != first for other in others):
        raise InputError(f"sensors: several threats define {name} differently; write it out where it is only named")
    return first


ThreatList = Annotated[tuple[Threats, ...], Field(min_length=1), BeforeValidator(_with_sensors_by_name)]


class _ThreatFile(Settings):
    threats: ThreatList


def read_threats(file: Path, changes: dict[str, Any]) -> list[dict[str, Any]]:
    """The file holds one threat, a list of them, or either under `threats`. Each is checked with these `changes`."""
    with located(file):
        content = read_yaml(file)
        if isinstance(content, dict) and set(content) == {"threats"}:
            content = content["threats"]
        threats = listed(content)
        if not threats or not all(isinstance(threat, dict) for threat in threats):
            raise InputError(
                "should hold a threat as `key: value` lines, or a list of them; docs/sensors.md has examples"
            )
        named = {"name": file.stem[:20]} if len(threats) == 1 else {}
        threats = [named | threat for threat in threats]
        for threat in threats:
            if isinstance(threat.get("scale_of"), str):
                threat["scale_of"] = absolute(threat["scale_of"], file.parent)
        threats = [threat | changes for threat in threats]
        with relative_to(file.parent):
            checked = _ThreatFile.parse({"threats": threats}).threats
    for threat, group in zip(threats, checked, strict=True):
        if group.brings_code or group.traits.seating:
            for key in threat.keys() - Threats.model_fields.keys():
                del threat[key]
            threat["channel"] = group.channel.written()
    return threats
