"""A batched simulator with one seed for all its rows: what is found of it, and what a run then says."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from scipy import stats

import feint
import toys
from feint.metrics import RETURN, SUCCESS
from feint.metrics.intervals import design_effect, mean_interval
from feint.results.folder import RunFolder
from feint.results.verdicts.bar import Assessment, Bar
from feint.results.verdicts.evidence import sample_of
from feint.simulators.recipe import Recipe
from feint.suite.grid.trying import batching_of, tried_environment


class Fields(VectorEnv):
    """Three steps, each paying the row's own yield and the weather, which the whole batch shares."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs, weather=0.0, crowded=False, seeded=True):
        self.num_envs, self.weather, self.crowded, self.seeded = num_envs, weather, crowded, seeded
        self.single_observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
        self.single_action_space = gymnasium.spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        draws = np.random.default_rng(seed if self.seeded else 0)
        self.yields = self.weather * draws.normal() + draws.normal(size=self.num_envs)
        self.time = 0
        return self.seen(), {}

    def seen(self):
        return np.stack([self.yields, np.full(self.num_envs, self.time)], 1).astype(np.float32)

    def step(self, actions):
        self.time = (self.time + 1) % 4
        reward = (self.yields + self.crowded * np.sum(actions)) * (self.time > 0)
        return self.seen(), reward, np.full(self.num_envs, self.time == 3), np.zeros(self.num_envs, bool), {}


def fields(**settings):
    return lambda num_envs: Fields(num_envs, **settings)


def carts(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs, "sync")


@pytest.mark.parametrize(
    ("make", "seeds_each_row", "warning"),
    [
        (carts, True, None),
        (fields(), False, None),
        (fields(crowded=True), False, "when the other rows act otherwise"),
        (fields(seeded=False), False, "the same batch whatever the seed"),
    ],
)
def test_the_trial_finds_what_an_episode_depends_on(make, seeds_each_row, warning):
    recipe = Recipe.parse(make)
    assert batching_of(recipe)[:2] == (True, seeds_each_row)
    assert [warning in text for text in tried_environment(recipe).warnings] == [True] * bool(warning)


def test_a_run_names_its_batch_and_widens_the_interval_for_what_a_batch_shares(tmp_path):
    module = toys.Function(toys.two_logits)
    options = {"norm": "linf", "eps": 0.1, "attacks": "random", "output": "logits", "workers": 0, "quiet": True}
    feint.audit(module, env=fields(weather=3.0), episodes=80, out=tmp_path, **options)
    clean, attacked = RunFolder(tmp_path).rows()
    returns = np.reshape(RETURN.values(clean.episodes), (4, 20))
    assert (clean.settings["batch"], clean.settings["seeded_by"]) == (20, "batch")
    assert RETURN.values(attacked.episodes) == returns.ravel().tolist()
    students = stats.ttest_1samp(returns.mean(1), 0).confidence_interval()
    assert clean.interval == pytest.approx(students, abs=0.05 * (students.high - students.low))
    page = (tmp_path / "report.html").read_text()
    assert "no seed for each episode" in page and "differ as wholes" in page


@pytest.mark.parametrize("shared", [0, 0.3, 3])
def test_the_interval_covers_the_mean_whatever_the_batches_share(shared):
    rng, batches = np.random.default_rng(0), np.repeat(range(4), 34)
    samples = shared * rng.normal(size=(600, 4))[:, batches] + rng.normal(size=(600, 136))
    effects = np.array([design_effect(sample, batches) for sample in samples])
    halves = stats.t.ppf(0.975, 135) * stats.sem(samples, axis=1) * np.sqrt(effects)
    assert np.mean(np.abs(samples.mean(1)) <= halves) > (0.85 if shared == 0.3 else 0.92)
    assert shared or np.mean(effects == 1) > 0.85


def test_a_gate_counts_episodes_that_share_their_fate_as_few():
    episodes = [{"seed": seed, "won": seed >= 50, "trajectory": str(seed)} for seed in range(400)]
    shared = [episode | {"batch": episode["seed"] // 50} for episode in episodes]
    asked = Bar(SUCCESS, 0.8, 0.95)
    assert [Assessment(asked, sample_of(own, SUCCESS, own)).is_met for own in (episodes, shared)] == [True, False]


@pytest.mark.parametrize("failures", [0, 3])
def test_the_interval_of_very_many_episodes_is_still_scipys_bootstrap(failures):
    sample = np.random.default_rng(0).normal(size=3000) - 1000 * (np.arange(3000) < failures)
    theirs = stats.bootstrap([sample], np.mean, n_resamples=4000, method="percentile", rng=0).confidence_interval
    assert mean_interval(sample.tolist(), 3000) == pytest.approx(theirs, abs=0.04 * (theirs.high - theirs.low))
