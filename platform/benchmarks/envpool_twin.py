"""Sets EnvPool beside the plain environment of the same task: its rate in a search, and whether the two agree.

python platform/benchmarks/envpool_twin.py POLICY ENVPOOL_ID [ROWS] [STEPS]

The search's step is the victim's action and the simulator's, without any attack, which is EnvPool's best case.
"""

import argparse
import time
from contextlib import closing
from itertools import count, islice

import numpy as np
import torch

from feint.base.seeds import Split
from feint.rollout import collect
from feint.rollout.stepper import MAX_STEPS, Stepper
from feint.simulators import spaces_of
from feint.simulators.batch import open_simulator
from feint.simulators.recipe import Recipe
from feint.threat import Threat
from feint.victims import load_policy
from feint.victims.policy import Policy

_WARM_UP = 12


def rate(policy: Policy, recipe: Recipe, rows: int, steps: int) -> float:
    """Steps for each CPU-second."""
    seeds = count(Split.FIT)
    with closing(Stepper(policy, Threat(norm="linf", eps=0), recipe=recipe, max_steps=MAX_STEPS)) as stepper:
        stepper.reset(list(islice(seeds, rows)))
        played = collect(stepper, lambda _: None, seeds)
        list(islice(played, _WARM_UP))
        start = time.process_time()
        total = sum(len(transition.episodes) for _, transition in islice(played, steps))
        return total / (time.process_time() - start)


def gaps(recipes: tuple[Recipe, Recipe], steps: int) -> list[float]:
    """The largest difference between their observations at each step, from one seed under the same random actions."""
    actions = spaces_of(recipes[0])[1]
    actions.seed(0)
    with closing(open_simulator(recipes[0])) as plain, closing(open_simulator(recipes[1])) as pool:
        found = [float((plain.join([0]) - pool.join([0])).abs().max())]
        for _ in range(steps):
            action = torch.as_tensor(np.array([actions.sample()]))
            first, second = plain.step(action), pool.step(action)
            found.append(float((first.observation - second.observation).abs().max()))
            if first.terminated or second.terminated:
                break
    return found


def without_random_start(recipe: Recipe) -> Recipe:
    if recipe.atari:
        return recipe.model_copy(update={"atari": recipe.atari.model_copy(update={"noop_max": 1})})
    return recipe.model_copy(update={"kwargs": {"reset_noise_scale": 0.0}})


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("policy")
    parser.add_argument("envpool_id")
    parser.add_argument("rows", type=int, nargs="?", default=30)
    parser.add_argument("steps", type=int, nargs="?", default=300)
    given = parser.parse_args()
    torch.set_num_threads(1)
    policy = load_policy(given.policy)[0]
    plain = policy.recipe
    pool = load_policy(given.policy, Recipe(id=given.envpool_id))[0].recipe
    for recipe in (plain, pool):
        print(f"{recipe.id}: {rate(policy, recipe, given.rows, given.steps):,.0f} steps for each CPU-second")
    fixed = without_random_start(plain), without_random_start(pool)
    for name, recipes in (("one seed", (plain, pool)), ("a fixed start", fixed)):
        found = gaps(recipes, given.steps)
        print(f"From {name}, they differ by {found[0]:.2g} at first, and by {max(found):.2g} in {len(found)} steps")


if __name__ == "__main__":
    main()
