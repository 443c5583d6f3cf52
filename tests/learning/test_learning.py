"""Returns, the value network and PPO, against Stable-Baselines3 and against value iteration."""

from contextlib import closing
from itertools import count, islice

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical
from torch.nn.functional import one_hot

import toys
from feint.base.errors import StepError
from feint.learning.buffer import RolloutBuffer
from feint.learning.descent import Descent, seeded
from feint.learning.ppo import PPO
from feint.learning.returns import Trajectories
from feint.learning.value import ValueNetwork, fit_on_returns, fit_with_target
from feint.rollout import Forced, collect

THREAT = {"norm": "linf", "eps": 0.5}


@pytest.mark.parametrize(("seed", "discount", "gae_lambda"), [(0, 0.99, 0.95), (1, 1, 1), (2, 0.5, 0), (3, 0, 0.9)])
def test_gae_is_that_of_stable_baselines3_while_rows_shift(seed, discount, gae_lambda):
    """Theirs has a slot for each environment, and adds the value after a time limit to the reward."""
    buffers = pytest.importorskip("stable_baselines3.common.buffers")
    rng = np.random.default_rng(seed)
    length, envs = 37, 5
    rewards, values = rng.normal(size=(2, length + 1, envs)).astype(np.float32)
    ended = rng.choice(3, (length, envs), p=[0.9, 0.05, 0.05])
    terminated, truncated, over = ended == 1, ended == 2, ended > 0
    box = spaces.Box(0, 1, (1,))
    theirs = buffers.RolloutBuffer(length, box, box, "cpu", gae_lambda, discount, envs)
    theirs.rewards = rewards[:-1] + discount * values[:-1] * truncated
    theirs.values = values[:-1]
    theirs.episode_starts[1:] = over[:-1]
    theirs.compute_returns_and_advantage(torch.tensor(values[-1]), over[-1])

    slots = [np.arange(envs)]
    for ends in over:
        slots.append(slots[-1][ends[slots[-1]].argsort(stable=True)])

    def flat(table):
        return torch.tensor(np.take_along_axis(table[:length], np.array(slots[:-1]), 1).flatten())

    episodes = (over.cumsum(0) - over) * envs + np.arange(envs)
    ours = Trajectories(*map(flat, (episodes, rewards, terminated, truncated)))
    returns = ours.lambda_returns(flat(values), discount, gae_lambda, torch.tensor(values[-1, slots[-1]]))
    torch.testing.assert_close(returns, flat(theirs.returns), atol=1e-4, rtol=0)


def test_n_step_returns_stop_at_a_true_end_and_bootstrap_at_any_other():
    terminated = torch.tensor([False, False, False, False, True, False])
    steps = Trajectories(torch.tensor([7, 3, 7, 3, 7, 3]), torch.tensor([1, 8, 2, 16, 4, 32]), terminated)
    assert steps.returns(0.5).tolist() == [3, 24, 4, 32, 4, 32]
    reward, weight, later = steps.n_step(0.5, 2)
    assert reward.tolist() == [2, 16, 4, 32, 4, 32]
    assert weight.tolist() == [0.25, 0.25, 0, 0.25, 0, 0.5]
    assert later.tolist() == [4, 5, 4, 5, 4, 5]


def test_a_buffer_follows_episodes_that_end_and_join():
    """Even seeds terminate after two steps, and odd ones meet the time limit at three. Each step pays 1."""
    arena = toys.arena(toys.policy(toys.two_logits, length=2, odd_length=9), max_steps=3, **THREAT)
    buffer = RolloutBuffer()
    with closing(arena.stepper()) as stepper:
        stepper.reset([0, 1])
        for scene, transition in islice(collect(stepper, lambda scene: None, count(2)), 4):
            buffer.add(transition, {"age": scene.ages})
    assert buffer.kept()["age"].tolist() == [0, 0, 1, 1, 2, 0, 1, 0]
    values, last_values = torch.full((8,), 10.0), torch.tensor([100.0, 1000.0])
    assert buffer.trajectories().lambda_returns(values, 1, 1, last_values).tolist() == [2, 13, 1, 12, 11, 2, 1, 101]
    assert buffer.trajectories(finite_horizon=True).lambda_returns(values, 1, 1).tolist() == [2, 3, 1, 2, 1, 2, 1, 11]


def ledge_q(discount, onward):
    """[states, actions], by value iteration. `onward` takes Q to V."""
    rewards, reached = torch.tensor(toys.Ledge.MOVES).unbind(-1)
    q = torch.zeros(rewards.shape)
    for _ in range(len(q)):
        q = rewards + discount * onward(q)[reached] * (reached >= 0)
    return q


def played_on_the_ledge(choose, length, updates=1):
    """Buffers of states and actions."""
    with closing(toys.arena(toys.policy(toys.ledge_logits, "Ledge"), **THREAT).stepper()) as stepper:
        stepper.reset(range(32))
        steps = collect(stepper, lambda scene: Forced(choose(scene.observation)), count(32))
        for _ in range(updates):
            buffer = RolloutBuffer()
            for scene, transition in islice(steps, length):
                buffer.add(transition, (scene.observation, transition.action))
            yield buffer, stepper.scene().observation


def test_regression_on_returns_finds_the_value_of_a_policy():
    """Action 1 leads through states 0, 1, 6 and 7, and the record stops in the middle of an episode."""
    [(buffer, last)] = played_on_the_ledge(lambda seen: torch.ones(len(seen), dtype=torch.long), 6)
    states, _ = buffer.kept()
    with seeded(0):
        value = ValueNetwork(10, 16)
    settings = {"discount": 0.9, "gae_lambda": 0.9, "batch": 64}
    fit_on_returns(value, states, buffer.trajectories(), Descent(150, 1e-2, 0), last_features=last, **settings)
    torch.testing.assert_close(
        value.values(states), ledge_q(0.9, lambda q: q[:, 1])[states.argmax(1), 1], atol=0.05, rtol=0
    )


@pytest.mark.parametrize("form", ["slopes", "action_inputs"])
def test_fitted_q_iteration_finds_what_value_iteration_does(form):
    rewards, reached = torch.tensor(toys.Ledge.MOVES).unbind(-1)
    states, actions = torch.eye(8)[:, None], one_hot(torch.arange(3)).float().expand(8, -1, -1)
    with seeded(0):
        q = ValueNetwork(8, 32, **{form: 3})
    q.observe(torch.eye(8), rewards.flatten())

    def losses(rng, target):
        onward = target(states, actions).amin(-1)[reached] * (reached >= 0)
        return {"td": q.loss(q(states, actions), rewards + 0.9 * onward)}

    fit_with_target(q, losses, Descent(300, 1e-2, 0), tau=0.2)
    torch.testing.assert_close(q(states, actions), ledge_q(0.9, lambda q: q.amin(-1)), atol=0.2, rtol=0)


def learned_logits(further_loss, updates):
    with seeded(0) as rng:
        logits = torch.zeros(10, 3, requires_grad=True)
        critic = ValueNetwork(10, 16, ongoing=True)
        ppo = PPO([logits], critic, rng, learning_rates=(0.1, 1e-2), discount=0.9, epochs=2, minibatches=2)
        for buffer, last in played_on_the_ledge(lambda seen: Categorical(logits=seen @ logits).sample(), 8, updates):
            states, actions = buffer.kept()

            def evaluate(rows, states=states, actions=actions):
                return Categorical(logits=states[rows] @ logits).log_prob(actions[rows]), further_loss(logits)

            old = evaluate(torch.arange(len(states)))[0].detach()
            ppo.improve(evaluate, old, ppo.advantages(buffer.trajectories(), states, last))
    return logits.detach(), critic


def test_ppo_finds_the_best_policy_and_its_value():
    logits, critic = learned_logits(lambda logits: 0.0, 15)
    best = ledge_q(0.9, lambda q: q.amax(-1))
    assert torch.equal(best[range(7), logits[:7].argmax(-1)], best[:7].amax(-1))
    assert float(critic.values(torch.eye(10)[:1])) == pytest.approx(float(best[0].max()), rel=0.1)


def test_a_further_loss_moves_the_policy_and_an_infinite_one_is_named():
    logits, _ = learned_logits(lambda logits: -100 * logits[:, 2].sum(), 1)
    assert (logits.argmax(-1) == 2).all()
    with pytest.raises(StepError, match="diverged"):
        learned_logits(lambda logits: torch.inf * logits.sum(), 1)
