"""Parts that act at once, times with units, and what happens by chance. A spy in the environment sees the truth."""

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import feint
import toys
from feint.attacks import NamedAttack
from feint.base.errors import InputError
from feint.base.yaml_text import parse_yaml
from feint.rollout import score
from feint.rollout.stepper import Stepper
from feint.suite.schema.files import build_suite, suite_text
from feint.suite.schema.threats import Threats, speaks_of_chance
from feint.threat import Threat
from feint.threat.containment import lies_within

NOISE = {"sensors": {"height": {"features": 0, "tolerance": 0.2}}}
BIAS = {"sensors": {"height": {"features": 0, "tolerance": 0.05}}, "change": "constant"}
DELAY = {"channel": "delay", "eps": "40ms"}
MOTOR = {"channel": "action", "eps": 0.1}
ALL = {"together": [NOISE, BIAS, DELAY, MOTOR]}


class Ramp(gymnasium.Env):
    """It shows the step's number twice. The policy should play its first reading, and fails if it lags by over 2.3.

    Noise gives 0.2 of that, the bias 0.05, the delay 2 and the motor 0.1, so it takes all four.
    """

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-100, 100, (1,))
    dt = 0.02

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        lag = self.time - float(action[0])
        self.time += 1
        failed = lag > 2.32
        info = {"lag": lag, "is_success": not failed}
        return np.full(2, self.time, np.float32), -lag - 10 * failed, failed, self.time == 8, info


def follower():
    return feint.TorchPolicy(toys.Function(lambda seen: seen[:, :1]), Ramp, output="action")


class Steps(list):
    def record(self, transition, attack_seconds):
        self.append(transition)


def played(threat, attack, seeds=range(3)):
    steps = Steps()
    stepper = Stepper(follower(), Threats.parse(threat).each()[0], max_steps=8)
    score(stepper, NamedAttack(attack).attack if isinstance(attack, str) else attack, seeds, [steps])
    return steps


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([0.5, 1, 2]))
def test_no_proposal_passes_any_parts_limit(seed, multiple):
    draws = torch.Generator().manual_seed(seed)
    wild = toys.Proposes(lambda scene: 5 * torch.randn(scene.ball.shape, generator=draws))
    for step in played(ALL | {"eps": multiple}, wild):
        late = step.clean[:, 1] - step.delivered[:, 1]
        assert late.min() >= 0 and late.max() <= 2 * multiple
        assert (step.delivered[:, 0] - step.delivered[:, 1]).abs().max() <= 0.25 * multiple + 1e-5
        assert (step.action[:, 0] - step.delivered[:, 0]).abs().max() <= 0.1 * multiple + 1e-5
        assert step.norm.max() <= multiple + 1e-9


def test_a_bias_stays_under_the_noise_and_a_late_reading_keeps_its_error():
    def turning(scene):
        return torch.tensor([(-1.0) ** scene.time, 1.0 if scene.time == 0 else -1.0, 0.5, 0]).repeat(3, 1)

    steps = played(ALL, toys.Proposes(turning))
    errors = [float(step.delivered[0, 0] - step.delivered[0, 1]) for step in steps]
    assert errors == pytest.approx([0.25, 0.25, -0.15, 0.25, -0.15, 0.25, -0.15, 0.25], abs=1e-5)


@pytest.mark.parametrize("attack", ["fgsm", "pgd", "mad"])
def test_a_gradient_attack_spends_both_errors_and_holds_the_delay_at_its_limit(attack):
    last = played({"together": [NOISE, DELAY, MOTOR]}, attack)[-1]
    assert (last.clean - last.delivered)[:, 1].tolist() == [2, 2, 2]
    assert (last.delivered[:, 0] - last.delivered[:, 1]).abs().tolist() == pytest.approx([0.2] * 3, abs=1e-5)
    assert torch.equal(last.action[:, 0], last.delivered[:, 0])


def test_no_part_fails_it_alone_and_all_do_together(tmp_path):
    listed = [NOISE, BIAS, DELAY, MOTOR]
    options = {"metric": "success", "episodes": 4, "workers": 0, "quiet": True}
    search = {"offset": {"rounds": 1, "train_steps": 3000}}
    results = feint.audit(follower(), threat=listed, attacks=search, out=tmp_path, **options)
    assert results["channel"].tolist()[-1] == "together" and results["mean_metric"].tolist() == [1, 1, 1, 1, 1, 0]
    apart = feint.audit(follower(), threat=listed, attacks=search, together=False, out=tmp_path, **options)
    assert apart["mean_metric"].tolist() == [1] * 5


def test_an_audit_sets_chance_beside_a_search_of_the_whole(tmp_path):
    assert speaks_of_chance([NOISE, MOTOR], True) and not speaks_of_chance([NOISE, MOTOR], False)
    assert not speaks_of_chance([NOISE, BIAS], True)
    results = feint.audit(follower(), threat=ALL, metric="success", effort="quick", episodes=4, out=tmp_path, workers=0)
    assert dict(zip(results["attack"], results["mean_metric"], strict=True)) == {"none": 1, "chance": 1, "auto": 0}


@pytest.mark.parametrize(
    ("distribution", "deviation", "at_the_limit"),
    [("uniform", 0.2 / 3**0.5, 0), ("extreme", 0.2, 1), ({"gaussian": 0.5}, 0.0959, 0.0455)],
)
def test_chance_follows_the_distribution(distribution, deviation, at_the_limit):
    steps = played(NOISE | {"distribution": distribution}, "chance", range(500))
    errors = np.concatenate([step.delivered[:, 0] - step.clean[:, 0] for step in steps])
    assert errors.std() == pytest.approx(deviation, rel=0.04) and abs(errors.mean()) < 0.01
    assert np.mean(np.abs(errors) > 0.19999) == pytest.approx(at_the_limit, abs=0.01)


@pytest.mark.parametrize("threat", [DELAY, {"together": [NOISE, DELAY]}])
def test_by_chance_a_latency_lasts_for_the_episode(threat):
    ages = np.array([step.clean[:, 1] - step.delivered[:, 1] for step in played(threat, "chance", range(300))[2:]])
    assert (ages == ages[0]).all() and np.bincount(ages[0].astype(int)) == pytest.approx([100] * 3, abs=25)


@pytest.mark.parametrize(
    ("written", "steps"),
    [({"eps": "40ms"}, 2), ({"eps": "0.06 s"}, 3), ({"eps": "25MS"}, 2), ({"eps": "40ms", "step_seconds": "40ms"}, 1)],
)
def test_a_time_is_as_many_steps_as_cover_it(written, steps):
    last = played({"channel": "delay"} | written, toys.Proposes(lambda scene: scene.ball.zeros() + 99))[steps]
    assert last.norm.tolist() == [steps] * 3


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"channel": "delay", "eps": "40mm"}, "no unit of time"),
        ({"channel": "delay", "eps": [1, "40ms"]}, "all the delays in steps, or all with a unit"),
        ({"channel": "delay", "eps": 0.04}, "or a time such as 40ms"),
        ({"channel": "action", "eps": "40ms"}, "only a `delay` is a time"),
        (NOISE | {"distribution": "normal"}, "gaussian: 0.33"),
        ({"together": []}, "is empty"),
        ({"channel": "push", "velocty": 1}, "did you mean .velocity."),
        ({"channel": "psuh", "velocity": 1}, "did you mean .push."),
        ({"together": [ALL]}, "no parts of its own"),
        ({"together": [{"channel": "action"}]}, r"together: parts\[0\].eps: is missing"),
        (ALL | {"change": "constant"}, "go in each part"),
        (ALL | {"channel": "delay"}, "goes in each part"),
        (ALL | NOISE, "do not go with"),
    ],
)
def test_a_wrong_threat_is_named(written, message):
    with pytest.raises(InputError, match=message):
        Threats.parse(written)


@pytest.mark.parametrize(
    ("listed", "names"),
    [
        ([NOISE, BIAS, DELAY | {"name": "lag"}], ["noise", "bias", "lag"]),
        ([NOISE | {"change": "constant"}, NOISE | {"eps": [1, 2]}, MOTOR], ["noise", "action"]),
        ([{"together": [NOISE, DELAY]}, MOTOR, NOISE], ["noise", "delay", "action"]),
        ([NOISE, BIAS], None),
        ([ALL, MOTOR], None),
    ],
)
def test_threats_of_different_channels_are_combined_once(listed, names, tmp_path):
    written = {"name": "s", "victims": {"v": "card"}, "threats": listed, "together": True}
    suite = build_suite(written, {}, tmp_path)
    assert [group.traits.names for group in suite.threats[len(listed) :]] == ([names] if names else [])
    again = build_suite(parse_yaml(suite_text(suite)), {}, tmp_path)
    assert [group.each()[0].identity() for group in again.threats] == [g.each()[0].identity() for g in suite.threats]


def test_a_time_needs_a_known_step():
    with pytest.raises(InputError, match=r"the time 0.04s needs the length of a step.*step_seconds"):
        Stepper(toys.policy(toys.two_logits), Threat.parse(DELAY), max_steps=2)


def test_a_threat_holds_its_parts_and_their_elements_and_survives_its_own_file():
    whole = Threat.parse({"together": [NOISE, BIAS, {"channel": "delay", "eps": 2}, MOTOR]})
    assert whole.elements == ("noise.height", "bias.height", "delay", "action")
    assert Threat.parse(whole.model_dump(mode="json")) == whole
    some = whole.only(["bias.height", "delay"])
    assert [part.eps for part in some.model_copy(update={"eps": 0.75}).parts] == [0.75, 1]
    inner = [some, Threat.parse(MOTOR), Threat.parse(BIAS), Threat.parse(MOTOR | {"eps": 0.2})]
    assert [lies_within(each, whole) for each in inner] == [True, True, True, False]
    assert not lies_within(whole, some) and not lies_within(Threat.parse({"together": [MOTOR, MOTOR]}), whole)


class Stacked(Ramp):
    """It keeps its last three readings itself. They are the same in every episode, so feint cannot detect that."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frames(), {}

    def frames(self):
        return np.maximum(self.time - np.arange(3), 0).repeat(2).astype(np.float32) + 1

    def step(self, action):
        self.time += 1
        return self.frames(), 0.0, False, self.time == 8, {}


def stacked(threat):
    policy = feint.TorchPolicy(toys.Function(lambda seen: seen[:, :1]), Stacked, output="action")
    steps = Steps()
    score(Stepper(policy, Threat.parse(threat), max_steps=8), NamedAttack("chance").attack, [0], [steps])
    return np.array([step.delivered[0] - step.clean[0] for step in steps])


@pytest.mark.parametrize("threat", [NOISE, {"together": [NOISE, BIAS]}, {"norm": "linf", "eps": 0.2}])
def test_in_a_stated_history_a_past_reading_keeps_its_error(threat):
    errors = stacked(threat | {"history": {"frames": 3, "order": "newest_first"}})
    assert len(set(errors[:, 0])) == 8 and np.abs(errors).max() <= 0.25
    assert np.array_equal(errors[1:, 2:], errors[:-1, :4]) and errors[0, 0] == errors[0, 2] == errors[0, 4]


@pytest.mark.parametrize(
    ("history", "message"),
    [({"frames": 3}, "not those of 3 frames, oldest first"), ({"frames": 4}, "6 numbers are not 4 whole frames")],
)
def test_a_history_that_the_environment_does_not_keep_is_refused(history, message):
    with pytest.raises(InputError, match=message):
        stacked(NOISE | {"history": history})


@pytest.mark.parametrize(
    ("sensor", "message"),
    [
        ({"features": "0:2", "names": ["hip"]}, "there are 1 for 2 numbers"),
        ({"names": ["hip", "knee", "ankle"]}, "there are 3 for 2 numbers"),
        ({"features": [1, 0], "names": ["knee", "hip"]}, "in rising order"),
        ({"names": ["hip", "hip"]}, "hip is there twice"),
    ],
)
def test_each_number_of_a_sensor_has_one_name(sensor, message):
    with pytest.raises(InputError, match=message):
        played({"sensors": {"joints": sensor | {"tolerance": 1}}}, "chance")
