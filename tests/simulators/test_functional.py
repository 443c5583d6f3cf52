"""gymnax, Brax and MuJoCo Playground, against their own loops and on tasks whose episodes are known."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from feint.base.errors import InputError
from feint.simulators.backends import batched_of
from feint.simulators.physics.edits import Edit, Quantity
from feint.simulators.protocol import Push
from feint.simulators.recipe import Recipe

pytest.importorskip("mujoco_playground")
gymnax = pytest.importorskip("gymnax")
jax = pytest.importorskip("jax")
TASKS = Path(__file__).parents[1] / "jax_tasks.py"


def backend(name, **settings):
    return batched_of(Recipe(id=name if "/" in name else f"{TASKS}:{name}", **settings))


def started(name, seeds=(0,), **settings):
    simulator = backend(name, **settings).open()
    return simulator, simulator.join(seeds)


def episode(simulator, actions):
    """The outcomes of its only row, until that ends."""
    outcomes = []
    for action in actions:
        outcomes.append(simulator.step(torch.as_tensor(np.array([action]))))
        if outcomes[-1].terminated[0] or outcomes[-1].truncated[0]:
            break
    return outcomes


def ending(outcomes):
    return len(outcomes), bool(outcomes[-1].terminated[0]), bool(outcomes[-1].truncated[0])


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-misc"])
def test_gymnax_plays_as_its_own_loop_does_and_gives_the_final_observation(name):
    env, params = gymnax.make(name)
    actions = np.random.default_rng(0).integers(env.num_actions, size=100)
    simulator, first = started(f"gymnax/{name}", [7])
    outcomes = episode(simulator, actions)
    assert ending(outcomes)[1:] == (True, False)
    key = jax.random.PRNGKey(7)
    seen, state = env.reset(key, params)
    np.testing.assert_array_equal(first[0], seen)
    for age, outcome in enumerate(outcomes):
        now = jax.random.fold_in(jax.random.fold_in(key, 2**31), age)
        _, state, reward, terminated, _, info = env.step(now, state, actions[age], params)
        np.testing.assert_allclose(outcome.observation[0], info["final_observation"], atol=1e-6)
        assert (outcome.reward[0], outcome.terminated[0]) == (reward, terminated)


def test_the_parameters_of_a_gymnax_id_can_be_changed_and_its_limit_is_no_failure():
    simulator, _ = started("gymnax/CartPole-v1", kwargs={"params": {"max_steps_in_episode": 3}})
    assert ending(episode(simulator, [0, 1] * 5)) == (3, False, True)


@pytest.mark.parametrize(("rewards", "paid"), [(None, 2), ("wrapped", 0.2)])
def test_a_gymnax_wrapper_is_kept_and_never_sees_a_reset(rewards, paid):
    outcomes = episode(started("shaped_cartpole", rewards=rewards)[0], [1] * 9)
    plain = episode(started("gymnax/CartPole-v1")[0], [1] * 6)
    assert ending(outcomes) == (3, False, True)
    assert [outcome.reward[0] for outcome in outcomes] == pytest.approx([paid] * 3)
    torch.testing.assert_close(outcomes[-1].observation, -plain[-1].observation)
    assert outcomes[-1].infos.numbers("returned_episode_lengths") == [3]


def test_a_time_limit_is_told_from_a_failure_under_the_old_interface_of_gymnax():
    simulator, first = started("legacy_catch")
    assert first.shape == (1, 50)
    assert ending(episode(simulator, [1] * 20)) == (4, False, True)


def test_playground_plays_as_its_own_loop_does():
    from mujoco_playground import registry

    env = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    actions = np.random.default_rng(0).uniform(-1, 1, (9, 1)).astype(np.float32)
    outcomes = episode(started("playground/CartpoleBalance", [3], kwargs={"episode_length": 5})[0], actions)
    assert ending(outcomes) == (5, False, True)

    def own_loop(key):
        def step(state, action):
            state = env.step(state, action)
            return state, (state.obs, state.reward, state.metrics["reward/upright"])

        return jax.lax.scan(step, env.reset(key), actions[:5])[1]

    for outcome, seen, reward, upright in zip(outcomes, *jax.jit(own_loop)(jax.random.PRNGKey(3)), strict=True):
        np.testing.assert_allclose(outcome.observation[0], seen, atol=1e-5)
        np.testing.assert_allclose([outcome.reward[0], outcome.infos[0]["reward/upright"]], [reward, upright], 1e-5)


def test_brax_plays_as_its_own_loop_does_with_its_limit_and_its_repeats():
    from brax import envs

    arguments = {"episode_length": 7, "action_repeat": 2}
    outcomes = episode(started("brax/fast", kwargs=arguments)[0], [[1.0]] * 9)
    env = envs.create("fast", auto_reset=False, **arguments)
    state, step = env.reset(jax.random.PRNGKey(0)), jax.jit(env.step)
    for outcome in outcomes:
        state = step(state, np.ones(1, np.float32))
        np.testing.assert_allclose(outcome.observation[0], state.obs, rtol=1e-5)
        assert (outcome.reward[0], outcome.truncated[0]) == pytest.approx((float(state.reward), bool(state.done)))
    assert ending(outcomes) == (4, False, True)


def test_a_body_of_brax_can_be_made_with_the_installed_mujoco():
    pendulum = backend("brax/inverted_pendulum", kwargs={"backend": "spring"})
    assert (pendulum.observations.shape, pendulum.actions.shape, pendulum.limit) == ((4,), (1,), 1000)


@pytest.mark.parametrize(
    ("settings", "action", "ends", "paid"),
    [
        ({}, 1.0, (3, True, False), 1),
        ({}, 0.25, (6, False, True), 1),
        ({}, 0.5, (6, True, True), 1),
        ({"rewards": "wrapped"}, 1.0, (3, True, False), 2),
        ({"kwargs": {"repeat": 2}}, 0.25, (3, False, True), 2),
    ],
)
def test_the_wrappers_of_training_leave_their_limit_and_never_reset(settings, action, ends, paid):
    outcomes = episode(started("walk_for_training", **settings)[0], [[action]] * 9)
    assert ending(outcomes) == ends
    assert {outcome.reward[0] for outcome in outcomes} == {paid}
    place = ends[0] * action * settings.get("kwargs", {}).get("repeat", 1)
    assert outcomes[-1].observation[0, 0] == outcomes[-1].infos.numbers("place")[0] == place


def test_an_own_playground_task_has_its_groups_and_the_limit_of_its_config():
    outcomes = episode(started("robot", groups=["privileged_state", "state"])[0], [[0.25]] * 9)
    assert ending(outcomes) == (4, False, True)
    assert outcomes[-1].observation[0, :2].tolist() == [-2, 2]
    assert backend("robot").observations.shape == (3,)


@pytest.mark.parametrize("name", ["randomised_walk", "randomised_robot"])
def test_each_episode_keeps_one_of_the_randomised_models(name):
    simulator, _ = started(name, range(16))
    first, second = (simulator.step(torch.ones(16, 1)).observation[:, 0] for _ in range(2))
    assert set(first.tolist()) == {0.25, 0.5}
    assert torch.equal(second, 2 * first)


@pytest.mark.parametrize("typed_key", [False, True])
def test_a_kept_copy_shares_the_future_and_a_restored_one_does_not(typed_key):
    simulator, _ = started("walk", [0, 1], kwargs={"typed_key": typed_key})
    simulator.step(torch.tensor([[0.5], [0.25]]))
    copies = backend("walk", kwargs={"typed_key": typed_key}).open()
    copies.restore(simulator, [1, 1, 1], [1, 5, 5])
    simulator.keep([1, 1])
    theirs, ours = copies.step(torch.zeros(3, 1)), simulator.step(torch.zeros(2, 1))
    places, draws, cells = torch.cat([ours.observation, theirs.observation]).T.tolist()
    assert set(places) == {0.25} and set(cells) == {3}
    assert draws[0] == draws[1] and draws[3] == draws[4] and len(set(draws)) == 3
    assert theirs.infos[0] == {"place": 0.25, "nested": {"odd": False}}
    simulator.fork([0, 0, 0, 1], [1, 5])
    first, *forked, second = simulator.step(torch.zeros(4, 1)).observation[:, 1].tolist()
    assert first == second and forked == draws[2:4]


def test_a_restored_copy_of_gymnax_draws_afresh():
    simulator, _ = started("gymnax/FrozenLake-misc")
    copies = backend("gymnax/FrozenLake-misc").open()
    copies.restore(simulator, [0] * 16, range(16))
    assert len(copies.step(torch.ones(16, dtype=torch.long)).observation.unique()) == 3


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, 50), st.floats(0, 1)), min_size=1, max_size=4), st.randoms())
def test_an_episode_is_the_same_whatever_rows_come_and_go(changes, random):
    simulator, _ = started("walk", [99])
    alone, _ = started("walk", [99])
    rows, ours = 1, 0
    for joining, share in changes:
        simulator.join(range(joining))
        kept = [row for row in range(rows + joining) if row == ours or random.random() < share]
        random.shuffle(kept)
        simulator.keep(kept)
        rows, ours = len(kept), kept.index(ours)
        actions = torch.full((rows, 1), torch.nan).index_fill(0, torch.tensor(ours), 0.1)
        outcome = simulator.step(actions)
        assert len(outcome.reward) == len(outcome.observation) == rows
        assert torch.equal(outcome.observation[ours], alone.step(actions[[ours]]).observation[0])


def test_a_write_into_an_observation_or_an_action_changes_no_episode():
    written, first = started("gymnax/CartPole-v1", range(16))
    untouched, _ = started("gymnax/CartPole-v1", range(16))
    first.fill_(9)
    for _ in range(3):
        actions = torch.ones(16, dtype=torch.int32)
        expected, seen = untouched.step(actions).observation, written.step(actions).observation
        assert torch.equal(seen, expected)
        seen.fill_(9)
        actions.fill_(0)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gymnax/Cartpole", {}, "did you mean 'CartPole-v1'"),
        ("gymnax/CartPole-v1", {"kwargs": {"params": {"gravty": 1}}}, "did you mean 'gravity'"),
        ("brax/hoper", {}, "did you mean 'hopper'"),
        ("playground/CartpoleBalanc", {}, "did you mean 'CartpoleBalance'"),
        ("robot", {"groups": "critic"}, "unknown group of observations 'critic'"),
        ("walk_wrapped_as_a_batch", {}, "Doubled lies outside VmapWrapper"),
        ("vectorised_cartpole", {}, "VecEnv is no wrapper of one gymnax environment"),
    ],
)
def test_what_cannot_be_played_is_refused_by_name(name, settings, message):
    with pytest.raises(InputError, match=message):
        backend(name, **settings)


def test_mjx_takes_a_velocity_and_a_force_for_one_step():
    simulator, _ = started("Puck", [0, 1, 2])
    simulator.push(Push("velocity", None), np.array([[0.5, 0], [0, 0], [0, 0]]))
    simulator.push(Push("force", "puck"), np.array([[0, 0], [-30.0, 0], [0, 0]]))
    for _ in range(2):
        assert simulator.step(torch.zeros(3, 1)).observation[:, 0].tolist() == pytest.approx([0.5, -30 * 0.02 / 2, 0])
    assert backend("Puck").step_seconds == 0.02 and backend("Puck").push_axes(Push("force", None)) == (0,)
    with pytest.raises(InputError, match="cannot be pushed"):
        backend("walk").push_axes(Push("velocity", None))


def test_each_row_of_mjx_has_its_own_physics_which_its_copies_keep_and_its_successors_do_not():
    def speeds():
        simulator.push(Push("force", "puck"), np.array([[100.0, 0]] * 3))
        return simulator.step(torch.zeros(3, 1)).observation[:, 0].tolist()

    mass = Quantity("mass", ("puck",))
    assert backend("Puck").read(mass).values.tolist() == [[2]]
    simulator, _ = started("Puck", [0, 1, 2])
    assert list(simulator.set_physics({1: [Edit(mass, np.ones((1, 1)), np.full((1, 1), 6))]})) == [1]
    assert speeds() == pytest.approx([1, 0.25, 1])
    simulator.keep([1, 1])
    simulator.join([3])
    assert speeds() == pytest.approx([0.5, 0.5, 1])


@pytest.mark.parametrize(
    ("name", "quantity", "message"),
    [
        ("walk", Quantity("mass", ("all",)), "backend: mjx"),
        ("randomised_robot", Quantity("mass", ("all",)), "has no effect, since `step` does not read it"),
        ("robot", Quantity("joint_friction", ("all",)), "give each a `frictionloss`"),
    ],
)
def test_physics_that_mjx_would_ignore_is_refused(name, quantity, message):
    with pytest.raises(InputError, match=message):
        backend(name).read(quantity)
