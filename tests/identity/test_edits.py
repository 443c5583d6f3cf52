"""After any edit of a user's files, a rerun equals a run on an empty store."""

import itertools
import pickle
import random
import sys

import numpy as np
import pytest
import torch

import toys
from feint.attacks import ATTACKS
from feint.base.errors import StepError
from feint.commands.run import Job
from feint.results.records import sources_of
from feint.runtime.worker import Worker

FILES = {
    "policy.py": """
import pickle
import numpy as np
import torch
from PACKAGE.networks import Head

GLOBAL = torch.tensor([GLOBAL_WEIGHT])

class Scaler:
    def __init__(self):
        self.mean = float(np.load("mean.npy"))

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scaler, self.head, self.script = Scaler(), Head(), torch.jit.load("script.pt")
        with open("model.pkl", "rb") as stream:
            self.pickled = pickle.load(stream)

    def forward(self, seen):
        return self.head(self.pickled(self.script(GLOBAL * (seen - self.scaler.mean))))

def make():
    return Net()
""",
    "lib/PACKAGE/__init__.py": "from PACKAGE.inner import Shift\n",
    "lib/PACKAGE/networks.py": """
import torch

class Head(torch.nn.Module):
    def forward(self, x):
        return HEAD * x + FAR * (x > 50)
""",
    "lib/PACKAGE/inner.py": """
import gymnasium

class Shift(gymnasium.ObservationWrapper):
    def observation(self, seen):
        return seen + SHIFT
""",
    "lib/PACKAGE/base.py": """
import gymnasium, numpy as np

class Base(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,)), gymnasium.spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.uniform(1, 2, 1).astype("f"), {}

    def step(self, action):
        self.time += 1
        return self.np_random.uniform(1, 2, 1).astype("f"), BASE * float(action[0]) + self.bonus(), False, False, {}
""",
    "lib/PACKAGE/world.py": """
import pathlib
import gymnasium
from PACKAGE.base import Base

class World(Base):
    def bonus(self):
        if self.time < 55:
            return 0
        from PACKAGE import late
        return late.BONUS + float((pathlib.Path(__file__).parent / "bonus.txt").read_text())

gymnasium.register("PACKAGE-v0", World, max_episode_steps=LIMIT)
""",
    "lib/PACKAGE/late.py": "BONUS = LATE\n",
    "lib/PACKAGE/bonus.txt": "DATA",
    "lib/PACKAGE/attack.py": """
import feint, torch

def strength():
    return PUSH

class Push(feint.Attack):
    def propose(self, scene):
        return torch.full(scene.ball.shape, strength())
""",
}
EDITS = {
    "GLOBAL_WEIGHT": (1.0, 0.5),
    "HEAD": (1.0, 2.0),
    "SHIFT": (0.0, 0.5),
    "BASE": (1.0, 3.0),
    "LIMIT": (60, 70),
    "LATE": (1.0, 2.0),
    "DATA": (1.0, 5.0),
    "PUSH": (0.1, 0.2),
    "FAR": (0.0, 0.0),
    "mean": (0.0, 0.25),
    "script": (1.0, -1.0),
    "activation": (torch.nn.Tanh, torch.nn.Sigmoid),
}
"""`LIMIT`, `LATE` and `DATA` show only after more steps than feint tries before a run."""
_packages = (f"edited{number}" for number in itertools.count())


class Project:
    def __init__(self, folder, monkeypatch):
        self.folder, self.package = folder, next(_packages)
        self.values = {name: values[0] for name, values in EDITS.items()}
        self.write()
        metadata = folder / "lib" / "mine-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: mine\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[feint.attacks]\npush = {self.package}.attack:Push\n")
        ATTACKS.names()
        monkeypatch.syspath_prepend(folder / "lib")
        monkeypatch.delitem(vars(ATTACKS), "_entries")

    def write(self, only=None):
        for name, text in FILES.items():
            if only is None or only in text:
                for word, value in {**self.values, "PACKAGE": self.package}.items():
                    text = text.replace(word, str(value)) if word.isupper() else text
                self.path(name).parent.mkdir(parents=True, exist_ok=True)
                self.path(name).write_text(text)
        np.save(self.folder / "mean.npy", self.values["mean"])
        layer = torch.nn.Linear(1, 1, bias=False)
        layer.weight.data.fill_(self.values["script"])
        torch.jit.script(layer).save(self.folder / "script.pt")
        (self.folder / "model.pkl").write_bytes(pickle.dumps(torch.nn.Sequential(self.values["activation"]())))

    def path(self, name):
        return self.folder / name.replace("PACKAGE", self.package)

    def toggle(self, name):
        self.values[name] = EDITS[name][self.values[name] == EDITS[name][0]]
        self.write(name)

    @property
    def suite(self):
        env = {"id": f"{self.package}.world:{self.package}-v0", "wrappers": f"{self.package}.Shift"}
        victim = {"load": f"{self.folder}/policy.py:make", "env": env}
        return {"victims": {"v": victim}, "threats": {"norm": "linf", "eps": 0.5}, "attacks": "push", "episodes": 2}

    def returns(self, out):
        outcomes = toys.run_inline(self.suite, self.folder / out)[1]
        assert [outcome.reason for outcome in outcomes] == ["", ""]
        return [[episode["return"] for episode in outcome.episodes] for outcome in outcomes]

    def to_do(self):
        return Job.prepare(self.suite, {}, self.folder / "run", None).plan().missing


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path, monkeypatch)
    yield project
    for name in [name for name in sys.modules if name.partition(".")[0] == project.package]:
        del sys.modules[name]


def test_a_rerun_after_each_edit_equals_a_fresh_run(project):
    names = [name for name, values in EDITS.items() if values[0] != values[1]]
    random.Random(0).shuffle(names)
    before = project.returns("run")
    for name in names:
        project.toggle(name)
        again, fresh = project.returns("run"), project.returns(f"fresh-{name}")
        assert again == fresh != before, name
        before = again


def test_an_edit_that_no_trial_reaches_is_still_another_policy(project):
    project.returns("run")
    project.values["FAR"] = 9.0
    project.write("FAR")
    assert len(project.to_do()) == 2


def test_undoing_an_edit_finds_the_first_results(project):
    project.returns("run")
    project.toggle("BASE")
    assert project.to_do()
    project.toggle("BASE")
    assert not project.to_do()


REMARKS = '''
"""A docstring."""
# A comment.

if __name__ == "__main__":
    print("tried")
'''


def test_comments_docstrings_and_the_main_block_discard_nothing(project):
    project.returns("run")
    for name in (name for name in FILES if name.endswith(".py")):
        project.path(name).write_text(REMARKS + project.path(name).read_text())
    assert not project.to_do()


BOTH = """
import gymnasium, torch
from rules import limit

GAIN = 1

def make():
    return gymnasium.Wrapper(gymnasium.make("CartPole-v1", max_episode_steps=limit()))

def policy():
    layer = torch.nn.Linear(4, 2, bias=False)
    layer.weight.data.fill_(GAIN)
    return layer

def never_called():
    import broken
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "same_environment"),
    [
        ("both.py", "GAIN = 1", "GAIN = 2", True),
        ("both.py", "    return layer", "    import joblib; 'notes.txt'.strip()\n    return layer", True),
        ("rules.py", "def limit", "def unused(): pass\ndef limit", True),
        ("rules.py", "500", "400", False),
    ],
)
def test_any_edit_of_code_is_computed_again_and_only_the_environments_makes_runs_unlike(
    tmp_path, file, old, new, same_environment
):
    def prepared():
        job = Job.prepare(small(tmp_path, f"{tmp_path}/both.py:policy", f"{tmp_path}/both.py:make"), {}, tmp_path, None)
        return job.plan().missing.keys(), sources_of(job.subjects.victims["v"])["environment"]

    for name, text in {
        "both.py": BOTH,
        "rules.py": "def limit(): return 500",
        "broken.py": "(",
        "notes.txt": "",
    }.items():
        (tmp_path / name).write_text(text)
    keys, environment = prepared()
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new) + "\n")
    later_keys, later_environment = prepared()
    assert not keys & later_keys and (environment == later_environment) == same_environment


def test_a_script_that_gives_its_own_objects_keeps_its_results_while_they_stay_the_same(tmp_path):
    def keys(rest):
        source = BOTH.replace("from rules import limit", "limit = lambda: 500") + rest
        (tmp_path / "script.py").write_text(source)
        exec(compile(source, tmp_path / "script.py", "exec"), script := {"__name__": "__main__"})
        return (
            Job.prepare(small(tmp_path, script["policy"](), script["make"]), {}, tmp_path, None).plan().missing.keys()
        )

    assert keys("") == keys("def main(): pass\nEPS = 0.2") != keys("limit = lambda: 400")


def test_a_function_that_is_found_by_a_computed_name_counts(project):
    file = project.path("lib/PACKAGE/late.py")
    lookup = "def get(kind):\n    return globals()['bonus_' + kind]()\n\nBONUS = 0\nget\n"
    file.write_text(lookup + "def bonus_a():\n    return 1\n")
    project.returns("run")
    file.write_text(lookup + "def bonus_a():\n    return 2\n")
    assert project.to_do()


@pytest.mark.parametrize(
    ("name", "file"), [("BASE", "base.py"), ("DATA", None), ("PUSH", "attack.py"), ("HEAD", "net")]
)
def test_an_edit_while_the_run_starts_is_never_stored_under_the_old_key(project, name, file):
    if file is None:
        project.path("lib/PACKAGE/world.py").write_text(
            project.path("lib/PACKAGE/world.py").read_text().replace("55", "5")
        )
    job = Job.prepare(project.suite, {}, project.folder / "run", None)
    step = list(job.plan().missing.values())[-1]
    project.toggle(name)
    failure = Worker(job.store).run(step)
    assert isinstance(failure, StepError) and "not what it was" in str(failure) and (file or "bonus") in str(failure)
    assert job.store.get(step) is None


LOGGING = """
import pathlib, gymnasium

LOG = pathlib.Path(__file__).parent / "steps.log"

class Logged(gymnasium.Wrapper):
    def step(self, action):
        with open(LOG, "a") as log:
            log.write("x")
        return super().step(action)

def make():
    return Logged(gymnasium.make("CartPole-v1"))
"""


def small(tmp_path, load, env):
    victims = {"v": {"load": load, "env": env}}
    return {"victims": victims, "threats": {"norm": "l2", "eps": 0.1}, "attacks": "random", "max_steps": 9}


def test_a_file_that_the_environment_writes_is_no_input(tmp_path):
    (tmp_path / "logged.py").write_text(LOGGING)
    suite = small(tmp_path, str(toys.write_balancer_card(tmp_path / "card")), f"{tmp_path}/logged.py:make")
    assert [outcome.status for outcome in toys.run_inline(suite, tmp_path / "run")[1]] == ["ok", "ok"]
    assert not Job.prepare(suite, {}, tmp_path / "run", None).plan().missing


def test_a_model_that_only_the_simulator_opens_counts(tmp_path):
    import gymnasium.envs.mujoco

    text = (toys.Path(gymnasium.envs.mujoco.__file__).parent / "assets" / "inverted_pendulum.xml").read_text()
    (tmp_path / "line.py").write_text("import torch\ndef make():\n    return torch.nn.Linear(4, 1)")
    env = {"id": "InvertedPendulum-v5", "kwargs": {"xml_file": str(tmp_path / "pole.xml")}}
    keys = []
    for model in (text, text, text.replace('range="-1 1"', 'range="-0.9 0.9"')):
        (tmp_path / "pole.xml").write_text(model)
        keys.append(
            set(Job.prepare(small(tmp_path, f"{tmp_path}/line.py:make", env), {}, tmp_path, None).plan().missing)
        )
    assert keys[0] == keys[1] and not keys[0] & keys[2]


def test_what_feint_cannot_look_into_is_computed_again_with_the_reason(tmp_path):
    source = (
        "import ctypes, toys\ndef make():\n    p = toys.balancer()\n    p.library = ctypes.CDLL(None)\n    return p"
    )
    (tmp_path / "compiled.py").write_text(source)
    suite = small(tmp_path, f"{tmp_path}/compiled.py:make", None)
    job, outcomes = toys.run_inline(suite, tmp_path / "run")
    assert outcomes[0].status == "ok" and "cannot tell" in job.subjects.victims["v"].notices[0]
    assert len(Job.prepare(suite, {}, tmp_path / "run", None).plan().missing) == 2
