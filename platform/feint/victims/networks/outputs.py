"""What each output of a network means."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import torch
from gymnasium import spaces
from torch import Tensor, distributions

from feint.base.errors import InputError, unknown
from feint.base.settings import listed
from feint.simulators.masks import choices_in, covers
from feint.victims.networks.network import Outputs, shapes_of

SCORES = ("logits", "q_values", "probabilities", "scores")
"""The last is for those of which only the order is known."""
ACTING = ("action", "mean", "distribution", *SCORES)
ROLES = (*ACTING, "std", "log_std", "value", "memory", "ignore")
_NAMES = {
    "logits": r"(action_?)?logits?",
    "q_values": r"q(_?values?)?",
    "probabilities": r"(action_?)?prob(s|abilities)",
    "mean": r"(action_?)?(mean|mu|loc)|actions?_dist_inputs",
    "action": r"(deterministic_|greedy_|sampled_)?(continuous_|discrete_)?actions?",
    "std": r"(action_?)?(std|stddev|sigma)",
    "log_std": r"(action_?)?log_?(std|sigma)",
    "value": r"(state_?)?values?|value_estimate|vf_preds",
    "ignore": r"log_?probs?|entropy",
}
"""The names by which an output says what it is."""


def parse_roles(written: Any) -> tuple[str, ...]:
    """From a list, or from words with commas between them."""
    words = written.split(",") if isinstance(written, str) else listed(written or ())
    roles = tuple(re.sub(r"[\s-]+", "_", str(word).strip().lower()) for word in words)
    for role in roles:
        if role not in ROLES:
            raise unknown("output", role, ROLES)
    return roles


def find_roles(
    outputs: Outputs,
    stated: Sequence[str],
    space: gymnasium.Space,
    scores: Callable[[str], str | None],
    likeliest: Callable[[list[str]], list[str]],
) -> dict[str, str]:
    """The name of the output that has each role.

    Args:
        outputs: on a batch of one, without the memory.
        stated: the user's word: a role for each output, or that of the one that acts.
        scores: what the scores of this name are, where the name does not say. If None, the user is asked.
        likeliest: narrows down the outputs that could be the one that acts.
    """
    if not outputs:
        raise InputError("it returns no tensor; let it return scores, an action or a torch distribution")
    stated = [role for role in stated if role != "memory"]
    if stated in (["mean", "std"], ["mean", "log_std"]) and any(_is_double(x, space) for x in outputs.values()):
        stated = ["mean"]
    if len(stated) == len(outputs):
        roles = {role: name for role, name in zip(stated, outputs, strict=True) if role != "ignore"}
        if len(roles) + stated.count("ignore") < len(stated):
            raise InputError("`output` gives one role to two outputs; call one of them `ignore`")
    elif len(stated) > 1:
        raise InputError(
            f"`output` lists {len(stated)} outputs, and it gives {len(outputs)} beside any memory "
            f"({shapes_of(outputs)}); list a role for each"
        )
    else:
        roles = _inferred(outputs, stated[0] if stated else None, space, scores, likeliest)
    _check(roles, outputs, space)
    return roles


def _inferred(
    outputs: Outputs,
    stated: str | None,
    space: gymnasium.Space,
    scores: Callable[[str], str | None],
    likeliest: Callable[[list[str]], list[str]],
) -> dict[str, str]:
    named = {name: role_in_name(name) for name in outputs}
    candidates = {name: outputs[name] for name in outputs if named[name] in (None, *ACTING)}
    acting = _acting_output(candidates, stated, space, likeliest)
    if acting is None:
        raise _misfit(outputs, space)
    role = stated or _acting_role(outputs[acting], named[acting], space) or scores(acting)
    if role is None:
        raise InputError(
            f"it gives a score for each action ({shapes_of({acting: outputs[acting]})}), and nothing says what they "
            "are; give `output` (--output) as logits, q_values or probabilities"
        )
    roles = {found: name for name, found in named.items() if found in ("std", "log_std", "value")}
    others = [name for name in outputs if name != acting]
    # Beside an action, one number may as well be its log-probability. Beside scores or a distribution it cannot.
    if role not in ("action", "mean") and len(others) == 1 and named[others[0]] is None:
        other = outputs[others[0]]
        if isinstance(other, Tensor) and other.is_floating_point() and other.numel() == 1:
            roles["value"] = others[0]
    return {role: acting, **roles}


def role_in_name(name: str) -> str | None:
    return next((role for role, pattern in _NAMES.items() if re.fullmatch(pattern, name.lower())), None)


def _acting_output(
    outputs: Outputs, stated: str | None, space: gymnasium.Space, likeliest: Callable[[list[str]], list[str]]
) -> str | None:
    """A distribution says more than scores, and scores more than the action that was chosen from them."""
    for role in [stated] if stated else ["distribution", "logits", "action"]:
        fitting = [name for name, value in outputs.items() if fits(role, value, space)]
        doubles = [name for name in fitting if _is_double(outputs[name], space)]
        whole = [name for name in fitting if name not in doubles]
        # A lone number may as well be a value, so it does not outrank a mean and a deviation.
        is_outranked = any(outputs[name].numel() > 1 for name in whole if doubles)
        fitting = whole + [
            name for name in doubles if not is_outranked and (stated or role_in_name(name) not in SCORES)
        ]
        fitting = fitting and likeliest(fitting)
        if len(fitting) > 1:
            example = "action,value,ignore" if role == "action" else "logits,value"
            raise InputError(
                f"several of its outputs could be the one that acts ({shapes_of(outputs)}); give `output` (--output) "
                f"with a role for each in order, such as mean,log_std or {example}"
            )
        if fitting:
            return fitting[0]
    return None


def _acting_role(value: Any, named: str | None, space: gymnasium.Space) -> str | None:
    if isinstance(value, distributions.Distribution):
        return "distribution"
    if not fits("logits", value, space):
        return "action"
    return named if named in SCORES else None


def fits(role: str, value: Any, space: gymnasium.Space) -> bool:
    if not isinstance(value, Tensor) or role == "distribution":
        return not isinstance(value, Tensor) and role in ACTING
    size = value.numel()
    numbers = math.prod(space.shape or ())
    if role == "value":
        return size == 1
    if isinstance(space, spaces.Box):
        if role in ("std", "log_std"):
            return size in (1, numbers)
        return role in ("action", "mean") and (size == numbers or _is_double(value, space))
    if role in SCORES:
        return covers(size, choices_in(space).tolist())
    return role == "action" and size == numbers and bool((value == value.round()).all())


def _is_double(value: Any, space: gymnasium.Space) -> bool:
    """Whether it could hold a mean and a deviation for each number of a continuous action."""
    return isinstance(space, spaces.Box) and isinstance(value, Tensor) and value.numel() == 2 * space.low.size


def _check(roles: dict[str, str], outputs: Outputs, space: gymnasium.Space) -> None:
    acting = {role for role in roles if role in ACTING}
    if len(acting) != 1 and acting != {"action", "mean"}:
        raise InputError(f"`output` must name exactly one of {', '.join(ACTING)}; correct it")
    for role, name in roles.items():
        if not fits(role, outputs[name], space):
            raise InputError(
                f"its output {shapes_of({name: outputs[name]})} cannot be `{role}` where the actions are {space}; "
                "correct `output`, or give the `env` that it was trained in"
            )


def _misfit(outputs: Outputs, space: gymnasium.Space) -> InputError:
    if doubles := {name: value for name, value in outputs.items() if _is_double(value, space)}:
        return InputError(
            f"its output {shapes_of(doubles)} is twice the size of the actions {space}; give `output` (--output) as "
            "mean,log_std if it holds those, or else the `env` that it was trained in"
        )
    return InputError(
        f"none of its outputs ({shapes_of(outputs)}) fits the actions {space}; give the `env` that it was trained in, "
        "or let it return a score for each discrete action or each number of a continuous one"
    )


def parts_of(outputs: Outputs, roles: dict[str, str]) -> dict[str, Tensor]:
    """The tensors that a decision is made of, by role. A distribution gives its parameters."""
    parts: dict[str, Tensor] = {}
    for role, name in roles.items():
        value = outputs[name]
        if "action" not in roles and list(roles.values()).count(name) > 1:
            value = halves(value)[role != "mean"]
        parts |= {role: value} if isinstance(value, Tensor) else parameters_of(value)
    parts.pop("ignore", None)
    return parts


def halves(both: Tensor) -> Sequence[Tensor]:
    """Along the last axis, unless one before it has the two."""
    stacked = both.ndim > 2 and both.shape[1] == 2
    return both.chunk(2, 1 if stacked else -1)


def parameters_of(distribution: Any) -> dict[str, Tensor]:
    if isinstance(distribution, distributions.Independent):
        return parameters_of(distribution.base_dist)
    if isinstance(distribution, distributions.Categorical | distributions.OneHotCategorical):
        return {"logits": distribution.logits}
    if isinstance(distribution, distributions.Normal):
        return {"mean": distribution.mean, "std": distribution.stddev}
    if isinstance(distribution, distributions.MultivariateNormal) and not distribution.scale_tril.tril(-1).any():
        return {"mean": distribution.mean, "std": distribution.stddev}
    if isinstance(distribution, distributions.TransformedDistribution):
        squash, *scalings = distribution.transforms
        affine = all(isinstance(scaling, distributions.AffineTransform) for scaling in scalings)
        if isinstance(squash, distributions.TanhTransform) and affine:
            parts = parameters_of(distribution.base_dist)
            scale = distributions.ComposeTransform(scalings)
            ones = torch.ones_like(parts["mean"])
            return parts | {"low": scale(-ones), "high": scale(ones)}
    raise InputError(
        f"it returns a {type(distribution).__name__}, and feint reads a Categorical, or a Normal with independent "
        "dimensions that may go through tanh; return its greedy action instead"
    )
