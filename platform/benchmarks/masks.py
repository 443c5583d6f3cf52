"""What applying a CopyCAT mask costs, beside the victim's forward pass. One thread.

python platform/benchmarks/masks.py POLICY
"""

import sys
import timeit
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import torch

from feint.attacks.masks.copycat import Lookup
from feint.rollout.arena import Arena
from feint.rollout.stepper import Stepper
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.victims import load_policy
from feint.victims.policy import Policy

THREAT = Threat.parse({"norm": "linf", "eps": "8/255", "surface": "newest_frame"})


def microseconds(work: Callable[[], object]) -> float:
    return 1e6 * min(timeit.repeat(work, number=20, repeat=30)) / 20


@torch.no_grad()
def measure(policy: Policy, batch: int) -> None:
    surface = Arena([policy], policy.recipe, THREAT, "greedy", 9, None).surface
    with closing(Stepper(policy, THREAT, max_steps=9)) as stepper:
        stepper.reset(range(batch))
        scene = replace(stepper.scene(), target=torch.arange(batch) % 4)
        attacker = Lookup(THREAT.eps * torch.randn(4, scene.ball.shape[1]).sign())
        frame, levels = scene.observation[:, -1].flatten(1), 255 * attacker.propose(scene)
        forward = microseconds(lambda: policy(scene.observation))

        def enforce() -> None:
            ball = Ball(THREAT, surface, scene.observation, exact=True)
            ball.measure(ball.deliver(attacker.propose(scene))[1])

        parts = {
            "look up": lambda: attacker.propose(scene),
            "add and clip": lambda: (frame + levels).clamp_(0, 255),
            "enforce and measure": enforce,
        }
        shares = ", ".join(f"{name} {microseconds(work) / forward:.1%}" for name, work in parts.items())
        print(f"batch {batch}: forward pass {forward / batch:.0f} µs for each observation; {shares}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for size in (1, 10, 32):
        measure(load_policy(sys.argv[1])[0], size)
