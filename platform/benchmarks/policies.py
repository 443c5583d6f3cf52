"""The policies that the benchmarks of speed play. They come from the zoo, or else from a folder of copies."""

from pathlib import Path

IN_THE_ZOO = {
    "pong-ppo": "zoo:davide97l/pong-ppo",
    "hopper-wocar": "zoo:wocar/wocar-hopper",
    "sb3/ppo/CartPole-v1": "zoo:sb3/ppo-cartpole",
    "sb3/ppo/Acrobot-v1": "zoo:sb3/ppo-acrobot",
}
"""By its path in such a folder."""


def source_of(name: str, folder: Path | None) -> str:
    return str(folder.resolve() / name) if folder else IN_THE_ZOO[name]
