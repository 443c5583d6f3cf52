"""Training victims with RLlib or stable-baselines3. Settings import neither, so that a suite is checked quickly."""

from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from feint.base.errors import InputError
from feint.base.registry import Registry
from feint.training.base import Training

ALGORITHMS: Registry[type[Training]] = Registry(
    "algorithm",
    ppo="feint.training.ppo:PPO",
    dqn="feint.training.dqn:DQN",
    rainbow="feint.training.rainbow:Rainbow",
    a2c="feint.training.sb3:A2C",
    trpo="feint.training.sb3:TRPO",
    ddpg="feint.training.sb3:DDPG",
    d4pg="feint.training.d4pg:D4PG",
    a3c="feint.training.actor_critic:A3C",
    acer="feint.training.actor_critic:ACER",
    acktr="feint.training.actor_critic:ACKTR",
    qmix="feint.training.qmix:QMIX",
)


def _training(data: Any) -> Training:
    if not isinstance(data, dict):
        raise InputError("write it as {algorithm: ppo, env: CartPole-v1, steps: 100000}")
    if "algorithm" not in data:
        raise InputError(f"the key `algorithm` is missing; set it to one of {', '.join(ALGORITHMS.names())}")
    name = str(data["algorithm"]).strip().lower()
    return ALGORITHMS[name].model_validate({**data, "algorithm": name})


TrainingChoice = Annotated[Training, PlainValidator(_training), PlainSerializer(lambda t: t.model_dump(mode="json"))]
