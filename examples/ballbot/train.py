"""Trains the ballbot with rsl_rl, and leaves a run's folder as Isaac Lab and mjlab do."""

from pathlib import Path

import torch
import yaml
from rsl_rl.runners import OnPolicyRunner
from task import make

MODEL = {"class_name": "MLPModel", "hidden_dims": (32, 32), "activation": "elu", "obs_normalization": True}
CONFIG = {
    "num_steps_per_env": 24,
    "save_interval": 20,
    "obs_groups": {"actor": ["policy", "command"], "critic": ["policy", "command"]},
    "actor": {**MODEL, "distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.5}},
    "critic": MODEL,
    "algorithm": {"class_name": "PPO", "gamma": 0.9, "num_learning_epochs": 4, "num_mini_batches": 2},
}


def train(folder, config=CONFIG, iterations=40):
    torch.manual_seed(0)
    (folder / "params").mkdir(parents=True, exist_ok=True)
    (folder / "params" / "agent.yaml").write_text(yaml.dump(config))
    runner = OnPolicyRunner(make(128), config, str(folder))
    runner.learn(iterations, init_at_random_ep_len=True)
    return runner


if __name__ == "__main__":
    train(Path("logs/ballbot"))
