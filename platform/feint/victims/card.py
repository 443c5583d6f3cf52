"""Card folders: `card.json` and `weights.safetensors`. Loading one runs no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

import torch
from safetensors import SafetensorError
from safetensors.torch import load as load_tensors
from safetensors.torch import save as save_tensors
from torch import Tensor

from feint.base.digests import digest_files
from feint.base.errors import InputError, check_format, located
from feint.simulators.recipe import Recipe, dropped_arguments, other_body
from feint.simulators.wrappers import BUILT_IN
from feint.victims.graph import layers, schema
from feint.victims.graph.module import GraphPolicy
from feint.victims.graph.schema import GraphCard
from feint.victims.policy import Policy, Reference

CARD, WEIGHTS = "card.json", "weights.safetensors"
RUNS_CODE = False


def claims(source: str) -> bool:
    return (Path(source) / CARD).is_file()


def load(source: str, env: Recipe | None) -> tuple[Policy, str]:
    card_file = Path(source) / CARD
    weights_file = Path(source) / WEIGHTS
    with located(CARD):
        try:
            written = json.loads(card_file.read_bytes())
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno}: {error.msg}; correct the JSON") from None
        number = written.get("format", layers.FORMAT) if isinstance(written, dict) else layers.FORMAT
        check_format(number, layers.FORMAT, schema.FORMAT)
        card = layers.LayerCard.parse(written) if number == layers.FORMAT else GraphCard.parse(written)
    try:
        tensors = load_tensors(weights_file.read_bytes())
    except (OSError, SafetensorError) as error:
        raise InputError(f"{WEIGHTS} is missing or cut off; copy it again") from error
    if isinstance(card, layers.LayerCard):
        card, tensors = layers.as_graph(card, tensors)
    policy = GraphPolicy(card, tensors)
    if policy.blocks_itself:
        # safetensors keeps no layout.
        policy.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    policy.recipe = card.env.overridden_by(env)
    _refuse_code(policy.recipe, env)
    policy.notices = dropped_arguments(card.env.kwargs, policy.recipe) + other_body(card.env, policy.recipe)
    policy.description = f"a card, {card.description or card.name}"
    returns = (card.reference or {}).get("returns")
    if returns and isinstance(returns, list) and all(isinstance(value, int | float) for value in returns):
        policy.references = (Reference(fmean(returns), "its card"),)
    return policy, digest_files([card_file, weights_file])


def _refuse_code(recipe: Recipe, given: Recipe | None) -> None:
    """A card's own word is not enough to run a file or to call a class."""
    if given is None and recipe.is_function:
        raise InputError(f"its environment is code, which a card never runs by itself; give it: --env {recipe.name}")
    if given is None or given.wrappers is None:
        for name in (name for wrapper in recipe.wrappers or () for name in wrapper if name not in BUILT_IN):
            raise InputError(
                f"its wrapper {name} is code, which a card never runs by itself; list it in `env.wrappers`"
            )


def write_card(folder: Path, card: GraphCard, tensors: Mapping[str, Tensor]) -> None:
    """Into a draft, which the caller publishes. A full disk raises `OSError`."""
    (folder / WEIGHTS).write_bytes(save_tensors({name: tensor.contiguous() for name, tensor in tensors.items()}))
    (folder / CARD).write_text(card.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")
