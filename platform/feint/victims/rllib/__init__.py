"""RLlib algorithm checkpoints, with their connectors' state. They are pickles: loading one runs code.

RLlib is imported only by `load`, because `claims` is asked about every path and the import takes seconds.
"""

from pathlib import Path

from feint.simulators.recipe import Recipe, dropped_arguments
from feint.victims.policy import Policy


def claims(source: str) -> bool:
    marks = ("rllib_checkpoint.json", "class_and_ctor_args.pkl", "learner_group", "checkpoint_*/rllib_checkpoint.json")
    return any(any(Path(source).glob(mark)) for mark in marks)


def load(source: str, env: Recipe | None) -> tuple[Policy, str]:
    from feint.victims.rllib.checkpoint import Checkpoint
    from feint.victims.rllib.connectors import Connectors
    from feint.victims.rllib.environment import recipe_of
    from feint.victims.rllib.policy import RLlibPolicy
    from feint.victims.rllib.team import TeamPolicy

    checkpoint = Checkpoint(Path(source).resolve())
    if checkpoint.multi_agent:
        return TeamPolicy(checkpoint, env), checkpoint.digest()
    module, connectors = checkpoint.module(), Connectors(*checkpoint.pipelines())
    policy = RLlibPolicy(module, recipe_of(checkpoint.config, env, module.observation_space, connectors), connectors)
    policy.notices += dropped_arguments(checkpoint.config["env_config"], policy.recipe)
    return policy, checkpoint.digest()
