"""Card folders: `card.json` and `weights.safetensors`. Loading one runs no code."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load as load_tensors
from safetensors.torch import save as save_tensors
from torch import Tensor, nn

from feint.base.digests import digest_files
from feint.base.errors import InputError, check_format, located, unknown
from feint.base.trees import Tree
from feint.simulators.recipe import Recipe, dropped_arguments, other_body
from feint.simulators.wrappers import BUILT_IN
from feint.victims import card_schema
from feint.victims.actions import Continuous, Discrete
from feint.victims.card_schema import Card, Layer
from feint.victims.convolution import Convolution
from feint.victims.graph import schema as graph_schema
from feint.victims.graph.module import GraphPolicy, linear
from feint.victims.graph.schema import GraphCard
from feint.victims.policy import Decision, Normalizer, Policy, Reference

CARD, WEIGHTS = "card.json", "weights.safetensors"
RUNS_CODE = False
_PLAIN = {"relu": nn.ReLU, "tanh": nn.Tanh, "flatten": nn.Flatten}


class CardPolicy(Policy):
    blocks_itself: ClassVar[bool] = True

    def __init__(self, card: Card, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._tensors = tensors
        self.recipe = card.env
        self.observation_shape = card.observation.shape
        self.action_mode = "sample" if card.action.mode == "sample" else "greedy"
        self._scale = card.observation.scale or 1.0
        if stats := card.observation.normalize:
            self.normalizer = Normalizer(self._tensor(stats.mean), self._tensor(stats.std), stats.clip)
        acting = card.network.heads[card.action.head]
        value = next((head for head in card.network.heads.values() if head.kind == "value"), None)
        self._kind = acting.kind
        self.trunk = self._layers(card.network.trunk)
        self.acting = self._layers(acting.layers)
        self.value = None if value is None else self._layers(value.layers)
        self._log_std = self._tensor(acting.log_std) if acting.log_std else None
        self._bounds = [torch.tensor(bound) for bound in card.action.clip or (-torch.inf, torch.inf)]

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise unknown(f"tensor in {WEIGHTS}", name, self._tensors)
        return self._tensors[name]

    def _layers(self, layers: Sequence[Layer]) -> nn.Sequential:
        return nn.Sequential(*map(self._layer, layers))

    def _layer(self, layer: Layer) -> nn.Module:
        if layer.type in _PLAIN:
            return _PLAIN[layer.type]()
        weight = self._tensor(str(layer.weight)).float()
        bias = self._tensor(layer.bias).float() if layer.bias else None
        if layer.type == "conv2d":
            return Convolution(weight, bias, layer.stride, layer.padding)
        return linear(weight, bias)

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        features, layers = self._entry(observation, list(self.trunk))
        for layer in layers:
            features = layer(features)
        return self._decision(self.acting(features), None if self.value is None else self.value(features).squeeze(-1))

    def acts(self, observation: Tree, memory: Tree) -> Decision:
        """The same numbers without the critic, and without the hooks, which cost more than a small layer does."""
        every = [*self.trunk, *self.acting]
        output, layers = self._entry(observation, every)
        convolved = len(layers) < len(every)
        for layer in layers:
            output = output.relu_() if convolved and type(layer) is nn.ReLU else layer.forward(output)
            convolved = type(layer) is Convolution
        return self._decision(output, None)

    def _entry(self, observation: Tensor, layers: list[nn.Module]) -> tuple[Tensor, list[nn.Module]]:
        """An input, and the layers that it has yet to pass. A first convolution scales pixels as it lays them out."""
        if self.normalizer:
            return self.normalizer(observation).float(), layers
        if layers and type(layers[0]) is Convolution and observation.dtype == torch.float32:
            return layers[0](observation, self._scale), layers[1:]
        return (observation * self._scale).float(), layers

    def _decision(self, output: Tensor, value: Tensor | None) -> Decision:
        if self._kind == "gaussian_mean":
            return Decision(Continuous(output, self._log_std, *self._bounds), value=value)
        return Decision(Discrete(output), output if self._kind == "q_values" else None, value)


_FORMATS: dict[int, tuple[Any, Any]] = {
    card_schema.FORMAT: (Card, CardPolicy),
    graph_schema.FORMAT: (GraphCard, GraphPolicy),
}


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
        number = written.get("format", card_schema.FORMAT) if isinstance(written, dict) else card_schema.FORMAT
        check_format(number, *_FORMATS)
        schema, kind = _FORMATS[number]
        card = schema.parse(written)
    try:
        policy = kind(card, load_tensors(weights_file.read_bytes()))
    except (OSError, SafetensorError) as error:
        raise InputError(f"{WEIGHTS} is missing or cut off; copy it again") from error
    policy.recipe = card.env.overridden_by(env)
    _refuse_code(policy.recipe, env)
    policy.notices = dropped_arguments(card.env.kwargs, policy.recipe) + other_body(card.env, policy.recipe)
    policy.description = f"a card, {card.description or getattr(card, 'algorithm', card.name)}"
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


def write_card(folder: Path, card: Card | GraphCard, tensors: Mapping[str, Tensor]) -> None:
    """Into a draft, which the caller publishes. A full disk raises `OSError`."""
    write_weights(folder, tensors)
    write_description(folder, card)


def write_weights(folder: Path, tensors: Mapping[str, Tensor]) -> None:
    (folder / WEIGHTS).write_bytes(save_tensors({name: tensor.contiguous() for name, tensor in tensors.items()}))


def write_description(folder: Path, card: Card | GraphCard) -> None:
    (folder / CARD).write_text(card.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")
