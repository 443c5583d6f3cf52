"""What a checkpoint does not hold, from the config that Isaac Lab and mjlab save with a run, or from `args`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from torch import nn

from feint.base.errors import InputError, located, unknown
from feint.base.settings import Number, Positive, Settings, listed
from feint.base.yaml_text import read_settings
from feint.victims.rsl_rl.checkpoint import USE_AN_EXPORT, Checkpoint

CONFIG = "params/agent.yaml"
ACTIVATIONS: dict[str, type[nn.Module]] = {
    "elu": nn.ELU,
    "selu": nn.SELU,
    "relu": nn.ReLU,
    "crelu": nn.CELU,
    "lrelu": nn.LeakyReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
    "gelu": nn.GELU,
    "swish": nn.SiLU,
    "mish": nn.Mish,
    "identity": nn.Identity,
}
_MODELS = ("MLPModel", "RNNModel", "ActorCritic", "ActorCriticRecurrent", "StudentTeacher", "StudentTeacherRecurrent")
_DISTRIBUTIONS = ("Gaussian", "HeteroscedasticGaussian", "SquashedGaussian", "Beta")


class Distribution(Settings):
    """The part of rsl_rl's `distribution_cfg` that counts after training."""

    class_name: str = ""
    std_type: Literal["scalar", "log"] = "scalar"
    std_range: tuple[Number, Positive] | None = None
    action_range: Any = (-1.0, 1.0)

    @property
    def kind(self) -> str:
        return _unqualified(self.class_name).removesuffix("Distribution")


class RunConfig:
    """`args` replace keys of the acting model's own section."""

    def __init__(self, file: Path, checkpoint: Checkpoint, args: Mapping[str, Any]) -> None:
        self.file = next((path for name in (CONFIG, "agent.yaml") if (path := file.parent / name).is_file()), None)
        with located(CONFIG):
            run = read_settings(self.file) if self.file else {}
        keys = ("activation", "class_name", "distribution_cfg")
        for key in args.keys() - set(keys):
            raise unknown("key of `args`", key, keys)
        # Since version 4 each model has a section, and Isaac Lab still reads the `policy` that they had in common.
        sections = {} if checkpoint.is_joint else run
        shared = run.get("policy") or {}
        actor = {**(sections.get(checkpoint.role) or shared), **args}
        critic = sections.get("critic") or actor
        if cause := _why_not_built(actor):
            raise InputError(cause)
        self.activation = actor["activation"].lower()
        self.distribution = _distribution(actor)
        self.clip_actions = float(run.get("clip_actions") or "inf")
        groups = {name: tuple(listed(own)) for name, own in (run.get("obs_groups") or {}).items()}
        self.groups = groups.get("policy" if checkpoint.is_joint else checkpoint.role)
        sees_the_same = groups.get("critic") == (self.groups or groups.get("policy")) or "critic" not in groups
        self.critic_activation = critic["activation"].lower() if sees_the_same and not _why_not_built(critic) else None
        """None if the critic is of no use."""

    def identity(self) -> list[Any]:
        return [self.activation, self.critic_activation, self.distribution.model_dump(), str(self.clip_actions)]


def _why_not_built(model: Mapping[str, Any]) -> str:
    if not model.get("activation"):
        return (
            f"an rsl_rl checkpoint does not hold its activation, and no {CONFIG} beside it gives that; "
            "state it, as in --args '{activation: elu}', which is rsl_rl's default"
        )
    if str(model["activation"]).lower() not in ACTIVATIONS:
        return str(unknown("activation", model["activation"], ACTIVATIONS))
    if model.get("network_cfg"):
        return f"its `network_cfg` replaces rsl_rl's usual MLP; {USE_AN_EXPORT}"
    if (name := _unqualified(model.get("class_name") or _MODELS[0])) not in _MODELS:
        return f"its model is a {name}, which may act otherwise than its weights suggest; {USE_AN_EXPORT}"
    return ""


def _distribution(model: Mapping[str, Any]) -> Distribution:
    written = model.get("distribution_cfg") or {}
    if not written and model.get("state_dependent_std"):
        written = {"class_name": "HeteroscedasticGaussian", "std_type": model.get("noise_std_type", "scalar")}
    with located("distribution_cfg"):
        if isinstance(written, Mapping):
            written = {key: value for key, value in written.items() if key in Distribution.model_fields}
        distribution = Distribution.parse(written)
    if distribution.kind not in ("", *_DISTRIBUTIONS):
        raise InputError(
            f"its actions come from a {distribution.class_name}, which feint does not know; {USE_AN_EXPORT}"
        )
    return distribution


def _unqualified(name: object) -> str:
    return re.split("[.:]", str(name))[-1]
