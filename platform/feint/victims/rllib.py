"""RLlib algorithm checkpoints, with their connectors' state. They are pickles: loading one runs code.

RLlib is imported inside the functions, because `claims` is asked about every path and the import takes seconds.
"""

import logging
import pickle
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from feint.digests import digest_files
from feint.envs import make_env
from feint.envs.recipe import AtariRecipe, Recipe, is_atari
from feint.errors import InputError
from feint.trees import Tree
from feint.victims.actions import Continuous, Discrete
from feint.victims.policy import Decision, Normalizer, Policy

_CONSTRUCTOR = "class_and_ctor_args.pkl"
_MODULES = "learner_group/learner/rl_module"
_PLUMBING = {
    "AddObservationsFromEpisodesToBatch",
    "AddTimeDimToBatchAndZeroPad",
    "AddStatesFromEpisodesToBatch",
    "BatchIndividualItems",
    "NumpyToTensor",
    "GetActions",
    "TensorToNumpy",
    "UnBatchToIndividualItems",
    "RemoveSingleTsTimeRankFromBatch",
    "ListifyDataForVectorEnv",
}
"""Connectors that change no value."""
_REDONE = {"MeanStdFilter", "FrameStacking", "NormalizeAndClipActions"}


def action_mapping(space: gymnasium.spaces.Box, normalize_actions: bool) -> tuple[Tensor, Tensor]:
    """The scale and offset by which RLlib maps a module's action, on [-1, 1], to the environment's."""
    low, high = torch.tensor(space.low).float(), torch.tensor(space.high).float()
    if normalize_actions and space.is_bounded():
        return (high - low) / 2, (high + low) / 2
    return torch.ones_like(low), torch.zeros_like(low)


def frozen_filter(connector: Any) -> Normalizer:
    """A `MeanStdFilter` connector, redone in torch so that gradients pass through it."""
    from ray.rllib.utils.filter import RunningStat
    from ray.rllib.utils.numpy import SMALL_NUMBER

    state = connector.get_state()[None]
    stats = RunningStat.from_state(state["running_stats"][0])
    if stats.n < 2:
        raise InputError("its MeanStdFilter holds no statistics; copy the whole checkpoint, with `env_runner/`")
    mean = stats.mean if state["de_mean_to_zero"] else np.zeros_like(stats.mean)
    std = stats.std + SMALL_NUMBER if state["de_std_to_one"] else np.ones_like(stats.mean)
    return Normalizer(torch.tensor(mean).double(), torch.tensor(std).double(), state["clip_by_value"])


class RLlibPolicy(Policy):
    def __init__(self, module: Any, recipe: Recipe, mapping: Any) -> None:
        super().__init__()
        self.module: Any = module
        self.recipe = recipe
        space = module.action_space
        if isinstance(space, gymnasium.spaces.Box):
            self._scale, self._offset = action_mapping(space, mapping is not None and mapping.normalize_actions)
            clips = mapping is not None and (mapping.clip_actions or (mapping.normalize_actions and space.is_bounded()))
            bounds = (space.low, space.high) if clips else (-np.inf, np.inf)
            self._bounds = [torch.tensor(bound).float() for bound in bounds]

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        if self.recipe.atari is not None:
            observation = observation.movedim(1, 3).flatten(3) / 128 - 1
        batch = {"obs": (self.normalizer(observation) if self.normalizer else observation).float()}
        if hasattr(self.module, "compute_q_values"):
            q_values = self.module.compute_q_values(batch)["qf_preds"]
            return Decision(Discrete(q_values), q_values)
        # `forward_inference` computes the same outputs with gradients turned off.
        outputs = self.module.forward_train(batch)
        value = self.module.compute_values(batch, outputs["embeddings"])
        if isinstance(self.module.action_space, gymnasium.spaces.Discrete):
            return Decision(Discrete(outputs["action_dist_inputs"]), value=value)
        mean, log_std = outputs["action_dist_inputs"].chunk(2, -1)
        actions = Continuous(mean * self._scale + self._offset, log_std + self._scale.log(), *self._bounds)
        return Decision(actions, value=value)


def claims(source: str) -> bool:
    return any((Path(source) / name).exists() for name in ("rllib_checkpoint.json", _CONSTRUCTOR, "learner_group"))


def load(source: str, env: Recipe | None) -> tuple[Policy, str]:
    root = Path(source).resolve()
    module_folder = root / _MODULES / "default_policy"
    if not module_folder.is_dir():
        raise InputError(
            f"has no {_MODULES}/default_policy; give the whole folder that Algorithm.save_to_path wrote, "
            "from a single-agent run on RLlib's current API"
        )
    runner = root / "env_runner" if (root / "env_runner").is_dir() else root
    inward_folder, outward_folder = runner / "env_to_module_connector", runner / "module_to_env_connector"
    files = [folder / _CONSTRUCTOR for folder in (root, module_folder, inward_folder, outward_folder)]
    files += [module_folder / "module_state.pkl", *(folder / "state.pkl" for folder in inward_folder.glob("*Filter"))]
    from ray.rllib.connectors.env_to_module import EnvToModulePipeline
    from ray.rllib.connectors.module_to_env import ModuleToEnvPipeline

    logging.getLogger("ray").setLevel(logging.ERROR)
    saved = [_unpickle(root, file) for file in files]
    config = saved[0]["ctor_args_and_kwargs"][0][0]
    module = _module(module_folder)
    inward = EnvToModulePipeline.from_checkpoint(str(inward_folder))
    connectors = _connectors(inward, ModuleToEnvPipeline.from_checkpoint(str(outward_folder)))
    recipe = env or _saved_recipe(config)
    if recipe.atari is not None:
        recipe = _atari_recipe(recipe, config["env_config"], module.observation_space, "FrameStacking" in connectors)
    elif "FrameStacking" in connectors:
        raise InputError("the FrameStacking connector is read for Atari only; give the game as `env` (--env)")
    policy = RLlibPolicy(module, recipe, connectors.get("NormalizeAndClipActions"))
    if recipe.atari is None:
        policy.observation_shape = module.observation_space.shape
    if "MeanStdFilter" in connectors:
        policy.normalizer = frozen_filter(connectors["MeanStdFilter"])
    return policy, digest_files(files)


def _unpickle(root: Path, file: Path) -> Any:
    """RLlib passes over some files that it cannot read, and would give another policy. So each is read here first."""
    try:
        return pickle.loads(file.read_bytes())
    except ImportError as error:
        raise InputError(f"{file.relative_to(root)} needs your own code ({error}); put it on PYTHONPATH") from error
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"{file.relative_to(root)} is missing or cut off; copy the whole checkpoint again") from error


def _module(folder: Path) -> Any:
    from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
    from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
    from ray.rllib.core.rl_module import RLModule

    module = RLModule.from_checkpoint(str(folder))
    plain = (
        type(module) in (DefaultPPOTorchRLModule, DefaultDQNTorchRLModule)
        and not module.is_stateful()
        and isinstance(module.observation_space, gymnasium.spaces.Box)
        and module.get_inference_action_dist_cls().__name__ in ("TorchCategorical", "TorchDiagGaussian")
    )
    if not plain:
        raise InputError(
            f"feint reads RLlib's default feed-forward PPO and DQN modules on Box observations, and this "
            f"{type(module).__name__} is not one; wrap it with file.py:function"
        )
    return module


def _connectors(*pipelines: Any) -> dict[str, Any]:
    """By class name. To skip one that changes values would load another policy, so an unknown one is refused."""
    found = {}
    for connector in (connector for pipeline in pipelines for connector in pipeline.connectors):
        name = type(connector).__name__
        if name not in _PLUMBING | _REDONE or not type(connector).__module__.startswith("ray.rllib"):
            raise InputError(f"feint cannot differentiate the connector {name}; redo it in torch, as file.py:function")
        found[name] = connector
    return found


def _saved_recipe(config: dict[str, Any]) -> Recipe:
    name = config["env"]
    if not isinstance(name, str) or is_atari(name) or (":" not in name and name not in gymnasium.registry):
        raise InputError(f"it was trained on {name!r}, which feint cannot make again; give its id as `env` (--env)")
    return Recipe.parse({"id": name, "kwargs": dict(config["env_config"])})


def _atari_recipe(given: Recipe, env_config: dict[str, Any], space: gymnasium.spaces.Box, padded: bool) -> Recipe:
    """That of `wrap_atari_for_new_api_stack`, except where `given` states otherwise."""
    assert given.atari is not None
    if len(space.shape) != 3 or space.low.min() != -1 or space.high.max() != 1:
        raise InputError(f"observations of {space} are not wrap_atari_for_new_api_stack's; use file.py:function")
    stated = given.atari.stated()
    unskipped = "NoFrameskip" in given.id
    if not (unskipped or env_config.get("frameskip") == 1 or "frame_skip" in stated):
        raise InputError(
            "its env_config lacks `frameskip: 1`, so an action may have lasted 4 frames or 16; "
            "state it in `env` as atari.frame_skip, beside atari.sticky_probability"
        )
    with make_env(given) as env:
        fires = "FIRE" in env.get_wrapper_attr("get_action_meanings")()
    inferred = {
        "pipeline": "rllib",
        "resize": space.shape[:2],
        "stack": space.shape[2] // (1 if given.atari.grayscale else 3),
        # The connector pads with zeros after the wrapper has scaled pixels to [-1, 1].
        "padding": 128 if padded else "reset",
        "sticky_probability": env_config.get("repeat_action_probability", 0.0 if unskipped else 0.25),
        "action_set": "full" if env_config.get("full_action_space") else "minimal",
        "fire_on_reset": (1, 2) if fires else (),
        "fire_on_life_loss": (0, 1, 2) if fires else (0,),
    }
    return given.model_copy(update={"atari": AtariRecipe.parse(inferred | stated)})
