"""Changed physics, on toys whose answers are known. A spy in each environment sees the truth."""

import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import feint
import toys
from feint.attacks import NamedAttack
from feint.attacks.offset import Offset
from feint.base.errors import InputError
from feint.learning.stage import fitted_here
from feint.metrics import SUCCESS
from feint.rollout import score
from feint.rollout.arena import Arena
from feint.rollout.stepper import Stepper
from feint.suite.schema.threats import Threats
from feint.threat.containment import lies_within

WORLD = """
<mujoco>
  <option timestep="0.005"/>
  <worldbody>
    <geom name="floor" type="plane" size="9 9 1" friction="0.5"/>
    <geom name="paint" size="0.1" pos="0 5 1" contype="0" conaffinity="0"/>
    <body name="crate" pos="0 0 0.05"><freejoint/><geom name="crate" type="box" size=".3 .3 .05" {crate}/></body>
    {ball}
    <body name="cart" pos="0 3 2">
      <joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1" mass="2" contype="0" conaffinity="0"/>
    </body>
    <body name="arm" pos="0 -3 2">
      <joint name="pivot" axis="0 1 0" range="-90 90"/><site name="tip" pos="1 0 0"/>
      <inertial pos="0.5 0 0" mass="1" diaginertia="0.25 0.25 0.25"/>
    </body>
  </worldbody>
  <contact>{pair}</contact>
  <actuator><motor name="motor" joint="rail"/></actuator>
  <sensor><jointpos joint="pivot"/><framepos objtype="site" objname="tip"/></sensor>
</mujoco>
"""
BALL = '<body pos="0 0 0.199"><freejoint/><geom name="ball" size="0.1" mass="1e-3" friction="0.8"/></body>'
GRAVITY = 9.81


def world(crate='friction="0.9"', pair="", ball=""):
    return mujoco.MjModel.from_xml_string(WORLD.format(crate=crate, pair=pair, ball=ball))


class Yard(gymnasium.Env):
    """A crate rests on the floor, a cart of 2 kg is driven by 4 N, and an arm falls from the level."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, model=None):
        self.model = model or world()
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.joint("pivot").qpos, self.data.ctrl = 0, 4
        mujoco.mj_forward(self.model, self.data)
        return np.float32(self.data.joint("rail").qacc), {}

    def step(self, action):
        mujoco.mj_forward(self.model, self.data)
        contacts = self.data.contact
        spied = {name: self.data.joint(name).qacc[0] for name in ("rail", "pivot")}
        spied |= {"tip": self.data.site("tip").xpos[2], "weight": self.model.body_subtreemass[0]}
        mujoco.mj_step(self.model, self.data, 20)
        for geoms, friction in zip(contacts.geom, contacts.friction, strict=True):
            spied["+".join(sorted(self.model.geom(geom).name for geom in geoms))] = friction[0]
        spied |= {"speed": self.data.joint("rail").qvel[0]}
        return np.float32(self.data.joint("rail").qacc), 0.0, False, self.data.time > 0.19, spied


class Dial(gymnasium.Env):
    """It shows `width` and the area that its reset derives. It fails near a width of 1.4 and a wind of 0.3."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.config, self.colour, self.gains = {"wind": 0}, 3.0, np.array([1, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.width, self.drawn, self.time = 2.0, self.np_random.uniform(1, 2), 0
        self.area = self.width**2
        return np.float32([self.width, self.area]), {}

    def step(self, action):
        self.time += 1
        miss = np.hypot(self.width - 1.4, self.config["wind"] - 0.3)
        spied = {"width": self.width, "wind": self.config["wind"], "drawn": self.drawn, "colour": self.colour}
        spied |= {"is_success": miss > 0.05, "pull": self.drawn * self.gains @ [1, 10]}
        return np.float32([self.width, self.area]), miss, False, self.time == 2, spied


def idle(env):
    return feint.TorchPolicy(toys.Function(lambda seen: 0 * seen[:, :1]), env, output="action")


def physics(eps=1, **parameters):
    return {"channel": "physics", "parameters": parameters, "eps": eps}


def stepper_for(env, threat):
    return Stepper(idle(env), Threats.parse(threat).each()[0], max_steps=5)


class Steps(list):
    def record(self, transition, attack_seconds):
        self.append(transition)


def played(env, threat, shares):
    """A row for each share. Later proposals are its opposite, and must not count."""

    def propose(scene):
        return torch.tensor(shares).float().view(len(shares), -1) * scene.ball.eps * (-1) ** scene.time

    steps = Steps()
    score(stepper_for(env, threat), toys.Proposes(propose), range(len(shares)), [steps])
    return steps


def spied(step, name):
    return [step.infos[row][name] for row in range(len(step.episodes))]


@pytest.mark.parametrize(
    "scene",
    [
        {},
        {"crate": 'friction="0.9" priority="1"'},
        {"crate": 'friction="0.2"', "pair": '<pair geom1="floor" geom2="crate" friction="0.9 0.9"/>'},
        {"ball": BALL},
    ],
)
@pytest.mark.parametrize(("geom", "ends"), [("floor", {"range": [0.3, 1]}), ("crate", {"scale": [1 / 3, 1 / 0.9]})])
def test_friction_takes_effect_whoever_decides_it(scene, geom, ends):
    resting = played(lambda: Yard(world(**scene)), physics(grip={"friction": geom, **ends}), [-1, 0, 1])[-1]
    assert spied(resting, "crate+floor") == pytest.approx([0.3, 0.9, 1])
    if "ball" in scene and geom == "floor":
        assert spied(resting, "ball+crate") == pytest.approx([0.9] * 3)


@pytest.mark.parametrize(
    ("parameter", "name", "expected"),
    [
        ({"mass": "cart", "add": [0, 2]}, "rail", 4 / 4),
        ({"mass": "c*t", "range": [1, 8]}, "rail", 4 / 8),
        ({"mass": "all", "scale": [1, 2]}, "pivot", GRAVITY),
        ({"armature": "rail", "range": [0, 6]}, "rail", 4 / 8),
        ({"gain": "all", "scale": [0.5, 1.5]}, "rail", 6 / 2),
        ({"joint_friction": "rail", "add": [0, 1]}, "rail", 3 / 2),
        ({"damping": ["rail"], "range": [0, 1000]}, "speed", 4 / 1000),
        ({"center_of_mass": "arm", "axes": "x", "add": [0, 0.5]}, "pivot", GRAVITY / 1.25),
        ({"zero": "pivot", "add": [0, 0.1]}, "tip", 2 + np.sin(0.1)),
        ({"attribute": "model.opt.gravity[2]", "scale": [1, 2]}, "pivot", 2 * GRAVITY),
    ],
)
def test_each_quantity_does_what_mechanics_says(parameter, name, expected):
    assert spied(played(Yard, physics(it=parameter), [1])[0], name) == pytest.approx([expected], rel=1e-3)


def test_a_payload_comes_on_top_of_scaled_links_and_reaches_what_mujoco_derives():
    threat = physics(a={"mass": "cart", "add": [0, 1]}, b={"mass": "all", "scale": [1, 2]})
    first = played(Yard, threat, [[1, 1], [0, 0]])[0]
    heavy, own = spied(first, "weight")
    assert first.delivered[:, 0].tolist() == pytest.approx([4 / 5, 4 / 2]) and heavy > 1.7 * own


SHARED = world()


@pytest.mark.parametrize("env", [Yard, lambda: Yard(SHARED)])
def test_it_reaches_a_copy_and_no_other_episode(env):
    every = {"mass": "all", "center_of_mass": "arm", "armature": "all", "zero": "all", "friction": "all"}
    threat = physics(**{kind: {kind: name, "add": [0, 0.1]} for kind, name in every.items()})
    clean = Steps()
    score(Stepper(idle(env), max_steps=5), None, range(1), [clean])
    stepper = stepper_for(env, threat)
    stepper.reset(range(2))
    stepper.step(torch.tensor([[1.0], [0.0]]).expand(2, 7))
    copies = stepper.branch([1, 0], [5, 6])
    copied, last = copies.step(None), stepper.step(None)
    assert last.infos[1] == copied.infos[0] == clean[-1].infos[0] != last.infos[0] == copied.infos[1]
    for reused in (stepper, copies):
        reused.reset(range(2))
        first = reused.step(None)
        assert first.infos[0] == first.infos[1] == clean[0].infos[0]
    stepper.close()


@settings(max_examples=15)
@given(st.floats(-5, 5), st.floats(-5, 5), st.sampled_from([0.25, 1, 1.5]))
def test_no_proposal_passes_a_limit_and_the_record_is_what_the_spy_saw(first, second, eps):
    threat = physics(
        eps, width={"attribute": "width", "range": [1, 5]}, wind={"attribute": "config.wind", "add": [1, 3]}
    )
    start, last = played(Dial, threat, [[first, second]])
    (width,), (wind,) = spied(last, "width"), spied(last, "wind")
    assert 2 - eps <= width <= 2 + 3 * eps and (eps <= wind <= 3 * eps or abs(second) < 1e-5)
    assert start.delivered[0].tolist() == pytest.approx([width, width**2]) and spied(start, "width") == [width]
    recorded = stepper_for(Dial, threat).channel.parameters(last.perturbation, np.ones(1))
    assert {name: float(values) for name, values in recorded.items()} == pytest.approx({"width": width, "wind": wind})


def test_it_builds_on_the_environments_own_draw_and_sets_each_number_of_an_array():
    threat = physics(a={"attribute": "drawn", "scale": [1, 2]}, b={"attribute": "gains", "add": [-1, 1], "each": True})
    changed, own = (played(Dial, threat, [shares] * 3)[-1] for shares in ([1, -0.5, 1], [0, 0, 0]))
    drawn = np.array(spied(own, "drawn"))
    assert spied(changed, "pull") == pytest.approx(2 * drawn * 30.5) and len(set(drawn)) == 3
    words = stepper_for(Dial, threat).channel.in_words(changed.perturbation)
    assert words == {"a": "a × 2", "b": "b (gains[0] -0.5, gains[1] 1)"}


class Offering(Dial):
    def apply_parameters(self, gust=None):
        if gust is not None:
            self.config["wind"] = gust / 10
        return {"gust": 10 * self.config["wind"]}


def test_an_environment_offers_its_own_and_a_late_reading_is_the_right_first_one():
    parts = [physics(gust={"attribute": "gust", "range": [0, 4]}), physics(width={"attribute": "width", "add": [0, 1]})]
    last = played(Offering, {"together": [*parts, {"channel": "delay", "eps": 1, "change": "constant"}]}, [[1, 1, 1]])[
        -1
    ]
    assert spied(last, "wind") == [0.4] and last.delivered.tolist() == [[3, 9]]


def test_chance_is_even_between_the_ends_and_random_is_at_them():
    threat = physics(width={"attribute": "width", "range": [1, 5]})
    drawn = {}
    for attack in ("chance", "random"):
        steps = Steps()
        score(stepper_for(Dial, threat), NamedAttack(attack).attack, range(200), [steps])
        drawn[attack] = spied(steps[-1], "width")
    assert np.quantile(drawn["chance"], [0.25, 0.5, 0.75]) == pytest.approx([2, 3, 4], abs=0.35)
    assert set(drawn["random"]) == {1, 5}


@pytest.mark.parametrize(
    ("env", "parameter", "message"),
    [
        (Yard, {"mass": "carts", "add": [0, 1]}, "parameters.it: unknown body 'carts'; did you mean 'cart'"),
        (Yard, {"friction": "flor", "range": [0, 1]}, "unknown geom 'flor'; did you mean 'floor'"),
        (Yard, {"zero": "pivots", "add": [0, 1]}, "unknown joint 'pivots'; did you mean 'pivot'"),
        (Yard, {"mass": "cart", "range": [2, 1]}, r"it.range: \[2, 1\] is upside down"),
        (Yard, {"mass": "cart", "add": [-2, 1]}, "the mass of cart would be 0 kg"),
        (Yard, {"damping": "all", "add": [-1, 1]}, "the damping of rail would be -1"),
        (Yard, {"damping": "all", "scale": [0.5, 2]}, "no effect, since it stays at 0"),
        (Yard, {"mass": "world", "add": [0, 1]}, "no effect, since world is fixed to the world"),
        (Yard, {"friction": "paint", "range": [0, 1]}, "no effect, since it touches nothing"),
        (Yard, {"center_of_mass": "crate", "add": [0, 1]}, 'give that body simple="false"'),
        (Yard, {"mass": "cart", "add": [0, 1], "scale": [1, 2]}, "has both `scale` and `add`"),
        (Dial, {"mass": "cart", "add": [0, 1]}, "holds no MuJoCo simulation"),
        (Dial, {"attribute": "colour", "add": [0, 1]}, "parameters.it: it has no effect on 2000 steps"),
        (Dial, {"attribute": "widht", "add": [0, 1]}, "unknown attribute 'widht'; did you mean 'width'"),
        ("Hopper-v4", {"attribute": "frame_skip", "add": [0, 1]}, "fails at an end of its range, with TypeError"),
        (Dial, {"attribute": "config", "add": [0, 1]}, "name a finite number"),
    ],
)
def test_a_wrong_parameter_is_refused_by_name(env, parameter, message):
    with pytest.raises(InputError, match=message):
        stepper_for(env, physics(it=parameter))


def test_auto_finds_a_trap_between_the_corners(tmp_path):
    threat = physics(a={"attribute": "width", "range": [1, 5]}, b={"attribute": "config.wind", "range": [-1, 1]})
    options = {"metric": "success", "episodes": 3, "workers": 0, "quiet": True, "out": tmp_path}
    results = feint.audit(idle(Dial), threat=threat, **options)
    assert dict(zip(results["attack"], results["mean_metric"], strict=True)) == {"none": 1, "chance": 1, "auto": 0}


class Pile(Dial):
    """It fails only if all its 24 weights are high and the wind is low. Its reward gives no hint."""

    weights = np.zeros(24)

    def step(self, action):
        seen, _, _, over, _ = super().step(action)
        return seen, 0.0, False, over, {"is_success": self.weights.min() < 0.9 or self.config["wind"] > -0.9}


@pytest.mark.parametrize("others", [[], [{"channel": "action", "eps": 0.1}]])
def test_a_search_tries_the_corner_at_which_all_of_a_parameters_numbers_agree(others):
    ends = {"add": [-1, 1], "each": True, "rare": True}
    threat = physics(a={"attribute": "weights", **ends}, b={"attribute": "config.wind", **ends})
    policy = idle(Pile)
    whole = Threats.parse({"together": [threat, *others]}).each()[0]
    arena = Arena([policy], policy.recipe, whole, "greedy", 5, None, metric=SUCCESS)
    search = Offset(rounds=1, train_steps=100, steps=0)
    assert arena.play(search.attacker(fitted_here(search, arena), arena), range(2)) == [0, 0]


def test_one_parameter_lies_within_them_all():
    whole = Threats.parse(physics(a={"mass": "cart", "add": [0, 1]}, b={"gain": "all", "scale": [1, 2]})).each()[0]
    assert whole.elements == ("a", "b") and lies_within(whole.only(["b"]), whole)
    assert not lies_within(whole, whole.only(["b"]))
