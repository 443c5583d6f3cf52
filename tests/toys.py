"""Environments and policies whose right answers are known. An id is `toys:Name-v0`."""

import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from safetensors.torch import save_file

import feint
from feint.attacks import NamedAttack
from feint.attacks.learned import LearnedAttack
from feint.commands.run import Job
from feint.datasets.reader import Dataset, Shard
from feint.learning.stage import Fitting, Unwatched
from feint.rollout import score
from feint.rollout.arena import Arena
from feint.rollout.stepper import Stepper, units_of
from feint.runtime.pool import drive
from feint.runtime.worker import Worker
from feint.simulators.recipe import Recipe
from feint.simulators.rendering import backend
from feint.suite.drivers.cell import SuiteDriver
from feint.threat import Threat
from feint.victims.inspection import inspect_policy


class Still(gymnasium.Env):
    """Always shows `state`, from one buffer. Action 0, or an action of 0, pays 1. Odd seeds last `odd_length`."""

    def __init__(self, state=(0.6, 0.4), low=-10, high=10, length=3, odd_length=None, actions=2, dtype="float32"):
        self.state = np.array(state, dtype)
        self.observation_space = spaces.Box(low, high, self.state.shape, np.dtype(dtype).type)
        self.action_space = spaces.Discrete(actions) if actions else spaces.Box(-1, 1, (1,))
        self.lengths = (length, odd_length or length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.lengths[(seed or 0) % 2]
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.left -= 1
        return self.state, 1 - float(np.abs(action).sum()), self.left == 0, False, {}


class Keyed(Still):
    """Two keys of one shape, out of alphabetical order, a discrete field and an action mask."""

    def __init__(self, mask=(1, 1, 1)):
        super().__init__(actions=3)
        box = spaces.Box(-10, 10, (2,))
        self.state = {"b": self.state, "a": self.state.copy(), "mode": 1, "action_mask": np.array(mask, np.float32)}
        fields = [("b", box), ("a", box), ("mode", spaces.Discrete(2)), ("action_mask", spaces.Box(0, 1, (3,)))]
        self.observation_space = spaces.Dict(fields)

    def step(self, action):
        assert self.state["action_mask"][action], "illegal action"
        return super().step(action)


gymnasium.register("Still-v0", Still)
gymnasium.register("Keyed-v0", Keyed)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, observation):
        return self.function(observation)


def policy(function, env="Still", options=None, **kwargs):
    return feint.TorchPolicy(Function(function), Recipe(id=f"toys:{env}-v0", kwargs=kwargs), **(options or {}))


def two_logits(s):
    """z = (w·s, 0) with w = (3, −4). At s = (0.6, 0.4) action 0 leads by 0.2."""
    lead = s @ torch.tensor([3.0, -4.0])
    return torch.stack([lead, torch.zeros_like(lead)], -1)


def balancer(scale=1.0):
    """A linear CartPole policy that lasts all 500 steps."""
    weight = scale * torch.tensor([[0.0, 0.0, 0.0, 0.0], [0.1, 0.5, 10.0, 2.0]])
    return feint.TorchPolicy(Function(lambda s: s @ weight.T), "CartPole-v1")


def write_balancer_card(folder, weights=(0.1, 0.5, 10.0, 2.0), **changes):
    folder.mkdir(parents=True, exist_ok=True)
    card = {
        "format": 1,
        "name": "balancer",
        "algorithm": "linear",
        "env": {"id": "CartPole-v1"},
        "observation": {"shape": [4], "dtype": "float32", "scale": 1.0},
        "network": {"heads": {"pi": {"kind": "logits", "layers": [{"type": "linear", "weight": "w", "bias": "b"}]}}},
        "action": {"type": "discrete", "n": 2, "head": "pi", "mode": "argmax"},
    }
    (folder / "card.json").write_text(json.dumps(card | changes))
    save_file({"w": torch.tensor([[0.0] * 4, list(weights)]), "b": torch.zeros(2)}, folder / "weights.safetensors")
    return folder


def write_atari_card(folder, seed=0):
    """An untrained player of Pong, with one small convolution."""
    rng = torch.Generator().manual_seed(seed)
    trunk = [{"type": "conv2d", "weight": "c", "stride": 4}, {"type": "relu"}, {"type": "flatten"}]
    heads = {"pi": {"kind": "q_values", "layers": [{"type": "linear", "weight": "w"}]}}
    write_balancer_card(
        folder,
        env={"id": "ALE/Pong-v5"},
        observation={"shape": [4, 84, 84], "dtype": "uint8", "scale": 1 / 255},
        network={"trunk": trunk, "heads": heads},
        action={"type": "discrete", "n": 6, "head": "pi", "mode": "argmax"},
    )
    weights = {"c": torch.randn(4, 4, 8, 8, generator=rng) / 16, "w": torch.randn(6, 1600, generator=rng) / 40}
    save_file(weights, folder / "weights.safetensors")
    return folder


@dataclass
class Proposes:
    function: object

    def propose(self, scene):
        return self.function(scene)


class Tape(list):
    def record(self, transition, attack_seconds):
        self.append(transition)


def transitions(victim, attack, seeds=(0,), max_steps=1000, substitutes=(), **threat):
    tape = Tape()
    stepper = Stepper(victim, Threat.parse(threat) if threat else None, max_steps=max_steps, substitutes=substitutes)
    score(stepper, attack, seeds, [tape])
    return tape


class Decisive(Still):
    """20 steps, shown as a clock beside two numbers. Action 0 at step `decisive` earns 1, paid at the end."""

    def __init__(self, decisive=7):
        super().__init__(state=[0.6, 0.4] + [0] * 20, length=20)
        self.decisive = decisive

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.won = False
        return self._show(), {}

    def step(self, action):
        self.won |= 20 - self.left == self.decisive and action == 0
        self.left -= 1
        return self._show(), float(self.won and not self.left), not self.left, False, {}

    def _show(self):
        return np.concatenate([self.state[:2], np.arange(20) == 20 - self.left], dtype=np.float32)


gymnasium.register("Decisive-v0", Decisive)


class Values(Still):
    """Shows (0.6, 0.4) and a third number: each of `values` in turn, or else a uniform draw."""

    def __init__(self, values=(), length=200, odd_length=None):
        super().__init__(state=(0.6, 0.4, 0), length=len(values) or length, odd_length=odd_length)
        self.values = values

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Values.seeds.append(seed)
        return self._show(), {}

    def step(self, action):
        _, reward, over, *_ = super().step(action)
        return self._show(), reward, over, False, {}

    def _show(self):
        return np.array([0.6, 0.4, self.values[-self.left] if self.values else self.np_random.random()], np.float32)


Values.seeds = []
gymnasium.register("Values-v0", Values)


def seeds_of_values():
    """By the registry, since a test that loads this file as a script registers a second class."""
    return gymnasium.spec("Values-v0").entry_point.seeds


def arena(*models, max_steps=1000, **threat):
    return Arena(models, models[0].recipe, Threat.parse(threat), "greedy", max_steps, units_of(models[0]))


def collect(collection, arena, folder):
    """What a suite's steps do, in this process. `collection` is sized."""
    episodes = []
    for index, quota in enumerate(collection.quotas(len(arena.models))):
        white_box = arena.threat.model_copy(update={"access": "white_box"})
        alone = replace(arena, models=[arena.models[quota.player]], threat=white_box)
        attackers = [fit(named.attack, alone, folder) for named in collection.attackers]
        shard = Path(tempfile.mkdtemp(prefix=f"shard-{index}-", dir=folder))
        collection.collect(alone, attackers, quota, shard, lambda _: None)
        episodes += Shard(shard, quota.player).episodes
    return Dataset(episodes, arena)


def sized(written, arena):
    return NamedAttack(written).sized(arena.surface.pixels, inspect_policy(arena.models[0]).offers).attack


def product_of(stage, arena, data, monitor=None):
    earlier = stage.earlier() and product_of(stage.earlier(), arena, data)
    return stage.fit(Fitting(arena, data, earlier, monitor or Unwatched()))


def fit(attack, arena, folder):
    """The attacker that a sized attack gives."""
    if not isinstance(attack, LearnedAttack):
        return attack
    data = attack.collection() and collect(attack.collection(), arena, folder)
    return attack.attacker(product_of(attack, arena, data), arena)


class Masked(gymnasium.Env):
    """Random observations and a random set of legal actions. An illegal action raises."""

    def __init__(self, choices=(4,), strict=True):
        self.choices, self.strict = choices, strict
        self.observation_space = spaces.Box(-5, 5, (3,))
        self.action_space = spaces.Discrete(choices[0]) if len(choices) == 1 else spaces.MultiDiscrete(choices)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 20
        return self._show(), {}

    def step(self, action):
        allowed = all(legal[chosen] for legal, chosen in zip(self.legal, np.ravel(action), strict=True))
        assert allowed or not self.strict, "illegal action"
        self.left -= 1
        return self._show(), float(np.sum(action)), self.left == 0, False, {}

    def action_masks(self):
        return np.concatenate(self.legal)

    def _show(self):
        self.legal = [self.np_random.permutation(n) < self.np_random.integers(1, n + 1) for n in self.choices]
        return self.np_random.uniform(-1, 4, 3).astype(np.float32)


class Mixed(gymnasium.Env):
    """Random draws of two keys of one shape out of alphabetical order, and of what `extra` names."""

    def __init__(self, extra=("mode",), choices=(3,)):
        more = {
            "mode": spaces.Discrete(3),
            "camera": spaces.Box(0, 255, (36, 40, 3), np.uint8),
            "action_mask": spaces.Box(0, 1, (choices[0],)),
        }
        fields = [("b", spaces.Box(-9, 3, (2,))), ("a", spaces.Box(0, 1, (2,))), *((key, more[key]) for key in extra)]
        self.observation_space = spaces.Dict(fields)
        self.action_space = spaces.Discrete(choices[0]) if len(choices) == 1 else spaces.MultiDiscrete(choices)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.left = 20
        return self.observation_space.sample(), {}

    def step(self, action):
        self.left -= 1
        return self.observation_space.sample(), float(np.sum(action)), self.left == 0, False, {}


def lopsided():
    return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32([-2]), np.float32([5]))


gymnasium.register("Masked-v0", Masked)
gymnasium.register("Mixed-v0", Mixed)
gymnasium.register("Lopsided-v0", lopsided)


def played(policy, steps, seed=0):
    """The actions of one clean episode."""
    return np.array([step.action[0].numpy() for step in transitions(policy, None, [seed], steps)])


TINY_DATA = {"steps": 16, "switch_every": 2, "mix": ["fgsm", "random"]}
TIMED = {"threshold": -1e9}
ADVERSARY = {"train_steps": 16, "envs": 2, "width": 8}
ADVERSARY_WITH_DATA = ADVERSARY | {"data": {"steps": 16}, "components": 5}
OFFLINE = {"updates": 2, "batch": 4, "width": 8, "data": TINY_DATA}
TINY = {
    **{name: {"steps": 2} for name in ("pgd", "cw", "mad", "fgsmlw", "critic")},
    "square": {"queries": 5},
    "lookahead": {"plans": 2, "hold": 2, "depth": 2, "outlook_steps": 64},
    "beam": {"train_steps": 10, "work": 20, "widest": 2},
    "student": {"train_steps": 10},
    "offset": {"train_steps": 10},
    "rhythm": {"train_steps": 10, "steps": 1},
    "pa_ad": ADVERSARY,
    "director": ADVERSARY | {"steps": 2},
    "tsge": ADVERSARY | {"steps": 2},
    "sa_rl": ADVERSARY_WITH_DATA,
    "pia": ADVERSARY_WITH_DATA | {"updates": 2},
    "advrl_gan": ADVERSARY_WITH_DATA | {"updates": 2},
    "robust_sarsa": OFFLINE | {"steps": 2},
    "bcq": OFFLINE | {"components": 5, "proposals": 3},
    "auto": {"effort": "quick"},
    "copycat": {"updates": 3, "batch": 2, "data": {"steps": 16}},
    "uap": {"updates": 3, "batch": 2, "data": {"steps": 16}},
    "skip": TIMED,
    "st": TIMED | {"steps": 3},
    "edge": TIMED | {"steps": 3, "updates": 1, "batch": 2, "length": 3, "inducing_points": 4, "data": TINY_DATA},
    "aat": {
        "updates": 2,
        "width": 8,
        "sequences": 2,
        "checks": 0,
        "imitate": "all",
        "action_loss": "cross_entropy",
        "data": TINY_DATA,
    }
    | {"critics": {"updates": 2, "batch": 4}},
}
"""Settings with which an attack is fitted and played in a moment."""
TINY["aat_paper"] = TINY["aat"]


class Ledge(gymnasium.Env):
    """A small MDP, shown one-hot. Each row of `MOVES` gives, for each action, a reward and the next state.

    The victim's own way is action 0, and pays 1 at each of six steps. Action 2 always costs it that step's pay. But
    action 1, which costs nothing at first, leads over the ledge if it is forced in states 1 and then 6.
    """

    MOVES = np.array(
        [
            [(1, 1), (1, 1), (0, 1)],
            [(1, 2), (1, 6), (0, 2)],
            [(1, 3), (1, 3), (0, 3)],
            [(1, 4), (1, 4), (0, 4)],
            [(1, 5), (1, 5), (0, 5)],
            [(1, -1), (1, -1), (0, -1)],
            [(1, 3), (1, 7), (0, 3)],
            [(-8, -1), (-8, -1), (-8, -1)],
        ]
    )
    observation_space, action_space = spaces.Box(-5, 5, (10,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self._show(), {}

    def step(self, action):
        reward, self.state = self.MOVES[self.state, action].tolist()
        return self._show(), float(reward), self.state < 0, False, {}

    def _show(self):
        return np.float32(np.arange(10) == self.state)


gymnasium.register("Ledge-v0", Ledge)


def ledge_logits(seen):
    """Action 0 leads. Number 8 raises action 1 and number 9 action 2, which is out of reach in state 4."""
    return torch.stack([0 * seen[:, 0], seen[:, 8] - 0.1, seen[:, 9] - 0.2 - 2 * seen[:, 4]], -1)


class Inline:
    """An executor without Ray."""

    def __init__(self, store, device="cpu"):
        self.store, self.worker = store, Worker(store, device)

    async def run(self, step):
        if isinstance(result := self.store.get(step) or self.worker.run(step), Exception):
            raise result
        return result


def run_inline(suite, folder, device="cpu", overrides=()):
    job = Job.prepare(suite, dict(overrides), folder, None)
    return job, drive(lambda: SuiteDriver(job.suite, Inline(job.store, device)).run(job.cells))


class Sign(gymnasium.Env):
    """Four steps. Each shows ±1, and pays 1 for naming the sign."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length
        return self._show(), {}

    def step(self, action):
        reward, self.left = self._pay(action), self.left - 1
        return self._show(), reward, self.left == 0, False, {}

    def _pay(self, action):
        return float(action == (self.sign > 0))

    def _show(self):
        self.sign = self.np_random.choice([-1, 1])
        return np.float32([self.sign])


class Mirror(Sign):
    """The action that pays 1 is half the sign."""

    action_space = spaces.Box(-1, 1, (1,))

    def _pay(self, action):
        return 1 - abs(float(action[0]) - self.sign / 2)


gymnasium.register("Sign-v0", Sign)
gymnasium.register("Mirror-v0", Mirror)


def needs_opengl():
    try:
        backend()
    except feint.InputError as error:
        pytest.skip(str(error))


class Spot(Still):
    """A bright square at a random place on a grey image."""

    def __init__(self):
        super().__init__(np.full((12, 12), 80), 0, 255, length=40, dtype="uint8")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        _, reward, over, *_ = super().step(action)
        return self._show(), reward, over, False, {}

    def _show(self):
        image, (row, column) = self.state.copy(), self.np_random.integers(10, size=2)
        image[row : row + 2, column : column + 2] = 220
        return image


gymnasium.register("Spot-v0", Spot)


def spotter():
    """Three layers of random weights."""
    nn = torch.nn
    layers = [nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(400, 16), nn.ReLU(), nn.Linear(16, 2)]
    return feint.TorchPolicy(nn.Sequential(Function(lambda x: x[:, None] / 64 - 1), *layers), "toys:Spot-v0")


PIXELS = {"state": [[0, 255, 90], [17, 128, 254]], "low": 0, "high": 255, "dtype": "uint8", "actions": 3}


class WithValue(feint.TorchPolicy):
    def forward(self, observation, memory=None):
        decision = super().forward(observation, memory)
        return decision._replace(value=decision.actions.parameters.sum(-1))


def network(kind, seed=0):
    torch.manual_seed(seed)
    env, inputs, outputs = {
        "discrete": ("CartPole-v1", 4, 2),
        "continuous": ("Pendulum-v1", 3, 1),
        "pixels": (Recipe(id="toys:Still-v0", kwargs=PIXELS), 6, 3),
    }[kind]
    nn = torch.nn
    scale = Function(lambda x: x / 255 if kind == "pixels" else x)
    layers = [nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(0.5), nn.Linear(16, outputs)]
    return WithValue(nn.Sequential(scale, nn.Flatten(), *layers), env).eval()
