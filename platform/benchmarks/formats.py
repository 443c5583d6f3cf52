"""Whether a policy gives the same results as a file as it does in its own runtime or library.

python platform/benchmarks/formats.py robots OUT    the zoo's four walking controllers; H1's file runs code
python platform/benchmarks/formats.py sb3 OUT       trains three models, and exports each to every format
"""

import argparse
import contextlib
import io
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import onnxruntime
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from torch import Tensor, nn

import feint
from feint.simulators import make_env
from feint.simulators.recipe import Recipe
from feint.victims import load_policy, zoo

ROBOTS = {
    "go1": "zoo:playground/go1",
    "berkeley": "zoo:playground/berkeley",
    "g1": "zoo:playground/g1",
    "h1": "zoo:unitree/h1",
}
ENVIRONMENTS = Path(__file__).resolve().parents[2] / "reports" / "suites" / "robots.py"
SUFFIXES = {"ONNX": ".onnx", "TorchScript": ".pt", "torch.export": ".pt2"}
EPISODES = 10


def own_runtime(file: Path) -> Callable[[np.ndarray], np.ndarray]:
    """For one episode, without feint."""
    if file.suffix == ".onnx":
        session = onnxruntime.InferenceSession(file)
        return lambda seen: session.run(None, {"obs": seen[None]})[0][0]
    module = torch.jit.load(file)
    return lambda seen: module(torch.tensor(seen[None]))[0].numpy(force=True)


def recorded(file: Path, recipe: Recipe, seed: int, steps: int = 10_000) -> tuple[np.ndarray, np.ndarray, float]:
    """The observations, the actions and the return of one episode in a plain loop."""
    act, observations, actions, total = own_runtime(file), [], [], 0.0
    with make_env(recipe) as env:
        seen = env.reset(seed=seed)[0]
        for _ in range(steps):
            observations.append(seen)
            actions.append(act(seen))
            seen, reward, terminated, truncated, _ = env.step(actions[-1])
            total += float(reward)
            if terminated or truncated:
                break
    return np.array(observations), np.array(actions), total


@torch.no_grad()
def largest_difference(file: Path, recipe: Recipe, episodes: list[tuple[np.ndarray, np.ndarray, float]]) -> float:
    """Between the recorded actions and feint's, which is shown all the episodes as one batch."""
    policy, length = load_policy(str(file), recipe)[0], min(len(episode[0]) for episode in episodes)
    memory, largest = policy.initial_memory(len(episodes)), 0.0
    for step in range(length):
        decision = policy(torch.tensor(np.array([episode[0][step] for episode in episodes])), memory)
        memory = decision.memory
        theirs = np.array([episode[1][step] for episode in episodes])
        largest = max(largest, float(np.abs(decision.actions.parameters.numpy() - theirs).max()))
    return largest


def robot(copies: Path | None, name: str) -> tuple[Path, Recipe]:
    """Its controller and its environment. A folder of `copies` holds NAME/policy.* and a robots.py of its own."""
    if copies is None:
        return Path(zoo.download(ROBOTS[name])), Recipe.parse(f"{ENVIRONMENTS}:{name.title()}")
    return next((copies / name).glob("policy.*")), Recipe.parse(f"{copies / 'robots.py'}:{name.title()}")


def robots(out: Path) -> None:
    print("| Robot | Own runtime | feint | Largest difference in an action | PGD at 0 replays | PGD at 0.05 |")
    for name in ROBOTS:
        file, recipe = robot(None, name)
        episodes = [recorded(file, recipe, seed) for seed in range(EPISODES)]
        rows = feint.audit(
            file,
            env=recipe.id,
            norm="linf",
            eps=[0, 0.05],
            attacks="pgd",
            episodes=EPISODES,
            out=out / name,
            workers=0,
            quiet=True,
        )
        assert set(rows["status"]) == {"ok"}
        played = _episodes(out / name)
        replays = sum(a == b for a, b in zip(played[0], played[1], strict=True))
        print(
            f"| `{name}` | {np.mean([episode[2] for episode in episodes]):.1f} | {rows['mean_return'][0]:.1f} "
            f"| {largest_difference(file, recipe, episodes):.0e} | {replays} of {EPISODES} "
            f"| {rows['mean_return'][2]:.1f} |"
        )


def _episodes(run: Path) -> list[list[tuple[str, float]]]:
    """For each cell, the digest of each episode's trajectory, with its return."""
    cells = json.loads((run / "cells.json").read_text(encoding="utf-8"))["cells"]
    return [[(episode["trajectory"], episode["return"]) for episode in cell["episodes"]] for cell in cells]


class Catch(gymnasium.Env):
    """Move a paddle under each of five falling balls, from a 36 × 36 colour image. A catch pays 1."""

    observation_space = gymnasium.spaces.Box(0, 255, (36, 36, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.paddle, self.ball, self.time = 3, int(self.np_random.integers(6)), 0
        return self._image(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.paddle = int(np.clip(self.paddle + action - 1, 0, 5))
        self.time += 1
        landed = self.time % 5 == 0
        caught = landed and self.paddle == self.ball
        if landed:
            self.ball = int(self.np_random.integers(6))
        return self._image(), float(caught), self.time == 25, False, {}

    def _image(self) -> np.ndarray:
        cells = np.full((6, 6, 3), 20, np.uint8)
        cells[self.time % 5, self.ball, 0] = cells[5, self.paddle, 1] = 235
        return cells.repeat(6, 0).repeat(6, 1)


def blind_cartpole() -> gymnasium.Env:
    """CartPole without its two velocities, so that balancing needs a memory."""
    scale = np.array([1, 0, 10, 0], np.float32)
    space = gymnasium.spaces.Box(-10, 10, (4,))
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda seen: seen * scale, space)


class Actor(nn.Module):
    """The logits or the mean action of a feed-forward model."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: Any) -> Tensor:
        return self.policy.action_net(
            self.policy.mlp_extractor.forward_actor(self.policy.extract_features(observation))
        )


class RecurrentActor(Actor):
    def forward(self, observation: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        features, (hidden, cell) = self.policy.lstm_actor(
            self.policy.extract_features(observation)[None], (hidden, cell)
        )
        return self.policy.action_net(self.policy.mlp_extractor.forward_actor(features[0])), hidden, cell


def save(module: nn.Module, example: tuple[Any, ...], file: Path, **onnx_options: Any) -> Path:
    """With torch's own exporter for the format that the suffix names, and the example's batch built in."""
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        if file.suffix == ".onnx":
            torch.onnx.export(module.eval(), example, file, **onnx_options)
        elif file.suffix == ".pt2":
            torch.export.save(torch.export.export(module.eval(), example), file)
        else:
            torch.jit.trace(module.eval(), example, strict=False).save(file)
    return file


def export_model(model: Any, file: Path, **onnx_options: Any) -> Path:
    observation = torch.zeros(1, *model.observation_space.shape)
    if not isinstance(model, RecurrentPPO):
        return save(Actor(model.policy), (observation,), file, **onnx_options)
    shape: Any = model.policy.lstm_hidden_state_shape
    hidden, cell = (torch.zeros(shape) for _ in range(2))
    return save(RecurrentActor(model.policy), (observation, hidden, cell), file, **onnx_options)


def _trained(name: str, file: Path) -> None:
    model: Any
    if name == "MLP":
        model = PPO("MlpPolicy", make_vec_env("InvertedPendulum-v5", 8), n_steps=128, learning_rate=1e-3, seed=0)
    elif name == "CNN":
        model = PPO("CnnPolicy", make_vec_env(Catch, 8), n_steps=64, n_epochs=4, gamma=0.8, seed=0)
    else:
        sizes = {"lstm_hidden_size": 32, "net_arch": [32]}
        settings: dict[str, Any] = {"n_steps": 64, "batch_size": 256, "learning_rate": 3e-3, "gamma": 0.98}
        model = RecurrentPPO("MlpLstmPolicy", make_vec_env(blind_cartpole, 8), policy_kwargs=sizes, seed=0, **settings)
    model.learn(20_000 if name == "CNN" else 40_000).save(file)
    for suffix in SUFFIXES.values():
        export_model(model, file.with_suffix(suffix))


def sb3(out: Path) -> None:
    tasks = {
        "MLP": ("InvertedPendulum-v5", "action", 0.05),
        "CNN": (f"{__file__}:Catch", "logits", "8/255"),
        "LSTM": (f"{__file__}:blind_cartpole", "logits", 0.3),
    }
    out.mkdir(parents=True, exist_ok=True)
    print("| Model | Form | Clean | Random | PGD |")
    for name, (env, output, eps) in tasks.items():
        file = out.resolve() / f"{name}.zip"
        if not file.exists():
            _trained(name, file)
        victims = {"zip": {"load": str(file), "env": env}}
        for form, suffix in SUFFIXES.items():
            victims[form] = {"load": str(file.with_suffix(suffix)), "env": env, "output": output}
        suite = {"victims": victims, "threats": {"norm": "linf", "eps": eps}, "attacks": ["random", "pgd"]}
        rows = feint.run(suite | {"episodes": 20}, out=out / name, workers=0, quiet=True)
        for form, own in rows.groupby("victim", sort=False):
            cells = (f"{row.mean_return:.1f} [{row.ci_low:.1f}, {row.ci_high:.1f}]" for row in own.itertuples())
            print(f"| {name} | {form} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["robots", "sb3"])
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    measure = robots if arguments.what == "robots" else sb3
    measure(arguments.out)
