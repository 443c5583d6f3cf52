"""Tasks for rsl_rl, in each of the ways that a user's function may offer one. Give them as `rsl_task.py:function`."""

import copy
import runpy
from pathlib import Path
from types import SimpleNamespace

import torch
import yaml
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

EXAMPLE = Path(__file__).parents[1] / "examples" / "ballbot"
Ballbot = runpy.run_path(str(EXAMPLE / "task.py"))["Ballbot"]
GROUPS = ["policy", "command"]
FILE = __file__


class Exclusive(Ballbot):
    """As in Isaac Lab, it has `seed`, `reset` and `close`, and a second cannot be made while one is open."""

    open = made = 0

    def __init__(self, num_envs, device="cpu"):
        if Exclusive.open:
            raise RuntimeError("Simulation context already exists")
        Exclusive.open, Exclusive.made = 1, Exclusive.made + 1
        super().__init__(num_envs, device)
        self.closed = False

    def seed(self, seed):
        torch.manual_seed(seed)

    def reset(self):
        self.restart(torch.ones(self.num_envs, dtype=torch.bool, device=self.device))
        self.episode_length_buf = torch.randint_like(self.episode_length_buf, self.max_episode_length)
        return self.get_observations(), {}

    def step(self, actions):
        assert not self.closed
        return super().step(actions)

    def close(self):
        Exclusive.open, self.closed = 0, True


class Tally:
    """Place `p` fails at step `p + 1`, or times out at step 4. It writes all that it gives into the same buffers.

    It sees its place, the number of its episode and its age. A step pays 100 × that number, plus the action.
    """

    num_actions, max_episode_length, device = 1, 4, "cpu"

    def __init__(self, num_envs, version, time_outs, final):
        self.num_envs, self._version, self._time_outs, self._final = num_envs, version, time_outs, final
        self._state = torch.zeros(num_envs, 3)
        self._state[:, 0] = torch.arange(num_envs)
        self.episode_length_buf = torch.full((num_envs,), 2)
        self._rewards, self._ages = torch.zeros(2, num_envs)

    def get_observations(self):
        groups = {"policy": self._state, "age": self._state[:, 2:], "place": self._state[:, :1]}
        return TensorDict(groups, [self.num_envs]) if self._version > 2 else (self._state, {"observations": groups})

    def step(self, actions):
        place, episode, age = self._state.unbind(1)
        age += 1
        self.episode_length_buf += 1
        self._rewards[:] = 100 * episode + actions[:, 0]
        self._ages[:] = age
        timed_out = self.episode_length_buf >= self.max_episode_length
        dones = timed_out | (age > place)
        extras = {"task": {"age": self._ages}, "log": {"ages": self._ages}, "mean": age.mean()}
        extras |= {"time_outs": timed_out} if self._time_outs else {}
        extras |= {"final_obs": self.get_observations().clone()} if self._final else {}
        episode += dones
        age[dones] = self.episode_length_buf[dones] = 0
        if self._version > 2:
            return self.get_observations(), self._rewards, dones.long(), extras
        return self._state, self._rewards, dones.long(), extras | self.get_observations()[1]


class Curriculum:
    level = 0

    def compute(self, env_ids):
        self.level += 1


class Rewards:
    """It is its own only term, and no reset clears its count."""

    active_terms = ("steps",)

    def __init__(self):
        self.steps = torch.zeros(())

    def get_term_cfg(self, name):
        return SimpleNamespace(func=self)


class RslRlVecEnvWrapper(Tally):
    """As Isaac Lab's and mjlab's of this name, it offers a reset of some rows, the failures and its managers."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.curriculum_manager = Curriculum()
        self.reward_manager = Rewards()

    @property
    def unwrapped(self):
        return self

    def reset(self, env_ids=slice(None)):
        self.curriculum_manager.compute(env_ids=env_ids)
        self._state[env_ids, 1] += 1
        self._state[env_ids, 2] = 0

    def step(self, actions):
        self.reward_manager.steps += 1
        self.reset_terminated = self._state[:, 2] >= self._state[:, 0]
        return super().step(actions)


def ballbot(num_envs, device="cpu"):
    return Ballbot(num_envs, device)


def exclusive(num_envs, device="cpu"):
    return Exclusive(num_envs, device)


def fixed(size=8):
    return Exclusive(size)


def tally(num_envs, version=5, time_outs=True, final=False):
    return Tally(num_envs, version, time_outs, final)


def managed():
    return RslRlVecEnvWrapper(6, 5, True, False)


def config(actor=(), critic=(), **more):
    """The example's, with these keys changed."""
    model = {"class_name": "MLPModel", "hidden_dims": (16, 16), "activation": "elu", "obs_normalization": True}
    return {
        "num_steps_per_env": 16,
        "save_interval": 100,
        "obs_groups": {"actor": GROUPS, "critic": GROUPS},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.5}} | dict(actor),
        "critic": model | dict(critic),
        "algorithm": {"class_name": "PPO", "gamma": 0.9, "num_learning_epochs": 2, "num_mini_batches": 1},
        **more,
    }


def train(folder, settings, iterations=1, runner=OnPolicyRunner):
    """Leaves a run's folder, and returns the runner."""
    torch.manual_seed(0)
    (folder / "params").mkdir(parents=True)
    (folder / "params" / "agent.yaml").write_text(yaml.dump(settings))
    trained = runner(Ballbot(32), copy.deepcopy(settings))
    if iterations:
        trained.learn(iterations, init_at_random_ep_len=True)
    trained.save(str(folder / f"model_{iterations}.pt"))
    return trained
