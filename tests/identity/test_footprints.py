"""A stored result depends on every file that its episodes really opened, and on no other."""

import importlib
import json
import os
import random
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import cv2
import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch

import feint
import toys
from feint.commands.run import Job
from feint.results.mlflow import mirroring
from feint.runtime.shipping import pack
from feint.runtime.worker import Worker
from feint.suite.grid.inputs import Inputs
from feint.usercode import shipped
from feint.usercode.identity import watcher

ENV = """
import functools, importlib, json, os, pathlib, sqlite3, subprocess
import gymnasium, numpy as np, torch

HERE = pathlib.Path(__file__).parent
KEPT = {}

def path(name):
    return str(HERE / "data" / name[::-1])

@functools.cache
def cached(name):
    return float(open(path(name)).read())

def pay():
    BODY

class Late(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0]), float(pay()) if self.time == 50 else 0.0, self.time == 50, False, {}

def policy():
    torch.manual_seed(0)
    return torch.nn.Linear(1, 2)
"""
"""It pays after more steps than feint tries, and spells names backwards, so that only a real read reveals a file."""
BODY = '<mujoco><worldbody><body pos="0 0 {}"/></worldbody></mujoco>'
MESH = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 {}\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 1 4 3\n"
MODEL = "import mujoco; model = mujoco.MjModel.from_xml_path(path('lmx.m'))"


def text(data, value):
    (data / "a.txt").write_text(str(value))


def listed(data, value):
    for file in data.iterdir():
        file.unlink()
    for number in range(value):
        (data / str(number)).touch()


def flag(data, value):
    (data / "flag").touch() if value == 2 else (data / "flag").unlink(missing_ok=True)


def image(data, value):
    cv2.imwrite(str(data / "a.png"), np.uint8([[value]]))


def configured(data, value):
    elsewhere = data.parents[1] / "elsewhere"
    elsewhere.mkdir(exist_ok=True)
    image(elsewhere, value)
    (data / "a.json").write_text(json.dumps(str(elsewhere / "a.png")))


def linked(data, value):
    configured(data, value)
    if not (data / "a.png").exists():
        (data / "a.png").symlink_to(data.parents[1] / "elsewhere" / "a.png")


def included(data, value):
    (data / "m.xml").write_text('<mujoco><include file="body.xml"/></mujoco>')
    (data / "body.xml").write_text(BODY.format(value))


def meshed(data, value):
    (data.parents[1] / "meshes").mkdir(exist_ok=True)
    (data.parents[1] / "meshes" / "a.obj").write_text(MESH.format(value))
    asset = '<asset><mesh name="a" file="a.obj"/></asset><worldbody><geom type="mesh" mesh="a"/></worldbody>'
    (data / "m.xml").write_text(f'<mujoco><compiler meshdir="../../meshes"/>{asset}</mujoco>')


def database(data, value):
    with closing(sqlite3.connect(data / "a.db")) as connection:
        connection.executescript(f"drop table if exists t; create table t as select {value} as x")


def tables(data, value):
    for number in range(value):
        pd.DataFrame({"x": [1]}).to_parquet(data / f"{number}.parquet")


def module(data, value):
    (data / "level.py").write_text(f"PAY = {value}" + "\n" * value)


READS = {
    "text": (text, "return open(path('txt.a')).read()"),
    "cached": (text, "return cached('txt.a')"),
    "kept": (text, "return KEPT.get(0) or KEPT.setdefault(0, open(path('txt.a')).read())"),
    "program": (text, "return subprocess.check_output(['cat', path('txt.a')])"),
    "listed": (listed, "return len(list(pathlib.Path(path('')).glob('*')))"),
    "tested": (flag, "return 1 + os.path.exists(path('galf'))"),
    "memmap": (lambda data, value: np.uint8([value]).tofile(data / "a"), "return np.memmap(path('a'))[0]"),
    "opencv": (image, "import cv2; return cv2.imread(path('gnp.a')).max()"),
    "linked": (linked, "import cv2; return cv2.imread(path('gnp.a')).max()"),
    "config": (configured, "import cv2; return cv2.imread(json.load(open(path('nosj.a')))).max()"),
    "include": (included, f"{MODEL}; return model.body_pos[1, 2]"),
    "mesh": (meshed, f"{MODEL}; return round(4 * model.mesh_pos[0, 2])"),
    "sqlite": (database, "return sqlite3.connect(path('bd.a')).execute('select x from t').fetchone()[0]"),
    "pyarrow": (tables, "import pyarrow.parquet as pq; return len(pq.read_table(path('')))"),
    "module": (module, "import runpy; return runpy.run_path(path('yp.level'))['PAY']"),
}
BY_COMPILED_CODE = {"program", "opencv", "linked", "config", "include", "mesh", "pyarrow"}


class Project:
    def __init__(self, folder, kind, more=""):
        self.folder = folder / "project"
        self._write, body = READS[kind]
        (self.folder / "data").mkdir(parents=True)
        (self.folder / "late.py").write_text(ENV.replace("BODY", more + body))
        self.pay(1)

    def pay(self, value):
        self._write(self.folder / "data", value)

    @property
    def suite(self):
        victim = {"load": f"{self.folder}/late.py:policy", "env": f"{self.folder}/late.py:Late"}
        return {"victims": {"v": victim}, "threats": {"norm": "linf", "eps": 1}, "attacks": "random", "episodes": 1}

    def returns(self, **changes):
        outcomes = toys.run_inline(self.suite | changes, self.folder / "run")[1]
        assert not any(outcome.reason for outcome in outcomes)
        return {episode["return"] for outcome in outcomes for episode in outcome.episodes}

    def to_do(self, **changes):
        return list(Job.prepare(self.suite | changes, {}, self.folder / "run", None).plan().missing.values())


@pytest.mark.parametrize("kind", READS)
def test_a_file_that_is_read_late_counts(tmp_path, kind):
    if kind in BY_COMPILED_CODE and sys.platform != "linux":
        pytest.skip("only Linux says what compiled code opens")
    project = Project(tmp_path, kind)
    assert project.returns() == {1} and not project.to_do()
    project.pay(2)
    assert project.returns() == {2}


def test_logs_and_files_that_nothing_opened_discard_nothing(tmp_path):
    logs = (
        "os.listdir(HERE); os.makedirs(HERE / 'logs', exist_ok=True); log = HERE / 'late.log'; "
        "log.exists() or log.write_text('head'); open(log, 'a').write('x'); log.read_text(); "
        "(HERE / 'logs' / str(len(os.listdir(HERE / 'logs')))).write_text('x'); "
        "import shutil, tempfile; scratch = tempfile.mkdtemp(dir=HERE / 'logs'); "
        "open(shutil.copy(log, scratch)).read(); shutil.rmtree(scratch); "
        "import cv2; cv2.imwrite(path('gnp.tohs'), np.uint8([[len(log.read_text())]])); "
    )
    project = Project(tmp_path, "text", logs)
    assert project.returns() == {1}
    (project.folder / "data" / "other.txt").write_text("5")
    os.utime(project.folder / "data" / "a.txt", (0, 0))
    assert not project.to_do()


def test_a_file_that_it_made_for_want_of_one_is_an_input(tmp_path):
    project = Project(
        tmp_path, "text", "os.path.exists(path('txt.a')) or pathlib.Path(path('txt.a')).write_text('3'); "
    )
    (project.folder / "data" / "a.txt").unlink()
    assert project.returns() == {3} and not project.to_do()
    project.pay(2)
    assert project.returns() == {2}


def test_a_moved_project_keeps_its_results_and_a_copy_reads_its_own_files(tmp_path):
    project = Project(tmp_path, "text")
    project.returns()
    project.folder = shutil.move(project.folder, tmp_path / "moved" / "project")
    assert not project.to_do()
    project.folder = shutil.copytree(project.folder, tmp_path / "copy" / "project")
    project.pay(2)
    assert project.returns() == {2}


def test_what_a_node_reads_in_its_copy_counts_as_the_drivers_file(tmp_path, monkeypatch):
    project = Project(tmp_path, "opencv")
    job = Job.prepare(project.suite, {}, project.folder / "run", None)
    steps = list(job.plan().missing.values())
    (tmp_path / "node").mkdir()
    root = Path(pack(Inputs.of(job.cells).sources, tmp_path / "node")[1])
    with monkeypatch.context() as patch:
        patch.setattr(shipped, "_root", lambda: root)
        patch.setattr(shipped, "_copies", shipped._copies.__wrapped__)
        worker = Worker(job.store)
        assert [worker.run(step).result["episodes"][0]["return"] for step in steps] == [1, 1]
    assert not project.to_do()
    project.pay(2)
    assert len(project.to_do()) == 2


def test_after_random_edits_a_rerun_gives_what_the_files_say(tmp_path):
    project, draws = Project(tmp_path, "text"), random.Random(0)
    source = (project.folder / "late.py").read_text().replace("float(pay())", "cached(str(self.np_random_seed))")
    (project.folder / "late.py").write_text(source)
    pays = {}
    for edited in (range(6), *(draws.sample(range(6), 1) for _ in range(3))):
        for seed in edited:
            pays[seed] = draws.randrange(10**6)
            (project.folder / "data" / str(seed)).write_text(str(pays[seed]))
        episodes = draws.randint(2, 6)
        assert project.returns(episodes=episodes, batch=2) == {pays[seed] for seed in range(episodes)}


def test_a_checkpoint_of_other_files_is_not_resumed(tmp_path):
    project = Project(tmp_path, "text")
    step, resumed = project.to_do()[0], []

    class Interrupted(type(step)):
        def run(self, context):
            resumed.append(bool(context.resume()))
            super().run(context)
            context.checkpoint({"weights": torch.ones(1)})
            raise RuntimeError("interrupted")

    object.__setattr__(step, "__class__", Interrupted)
    for value in (1, 1, 2):
        project.pay(value)
        Worker(Job.prepare(project.suite, {}, project.folder / "run", None).store).run(step)
    assert resumed == [False, True, False]


def test_a_notebooks_module_lets_go_of_a_file_that_it_keeps(tmp_path, monkeypatch):
    project = Project(tmp_path, "kept")
    monkeypatch.syspath_prepend(project.folder)
    late = importlib.import_module("late")
    try:
        for value in (1, 2):
            project.pay(value)
            victim = project.suite["victims"]["v"] | {"env": lambda: late.Late()}
            assert project.returns(victims={"v": victim}) == {value}
    finally:
        del sys.modules["late"]


def test_without_inotify_the_files_that_it_names_count(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "sys", type("Mac", (), {"platform": "darwin"}))
    project = Project(tmp_path, "opencv", "'data/a.png'.strip(); ")
    project.returns()
    project.pay(2)
    assert project.returns() == {2}


@pytest.mark.usefixtures("ray_session")
def test_a_sweep_on_ray_forgets_the_trials_of_other_files(tmp_path, monkeypatch):
    monkeypatch.setattr(mirroring, "mirror", lambda *_: None)
    project = Project(tmp_path, "opencv")
    config = {"suite": project.suite, "space": {"threats.eps": [1]}}
    for value in (1, 2):
        project.pay(value)
        trials = feint.sweep(config, out=tmp_path / "sweep", workers=1, quiet=True)
        assert trials["selection_return"].tolist() == [value]


@pytest.mark.parametrize("env", ["{folder}/late.py:Late", "late:Late-v0"])
def test_a_file_that_was_kept_while_feint_looked_for_the_metric_counts(tmp_path, monkeypatch, env):
    project = Project(tmp_path, "kept")
    script = project.folder / "late.py"
    source = script.read_text().replace("False, {}", "False, {'paid': pay()} if self.time == 50 else {}")
    script.write_text(source.replace("'paid': pay()", "'paid': float(pay())") + "gymnasium.register('Late-v0', Late)")
    monkeypatch.syspath_prepend(project.folder)
    victim = project.suite["victims"]["v"] | {"env": env.format(folder=project.folder)}
    suite = {"victims": {"v": victim}, "metric": {"info": "paid", "worse": "low"}}
    try:
        project.returns(**suite)
        steps = [json.loads(marker.read_text()) for marker in project.folder.glob("run/store/evaluate/*.json")]
        assert steps and all("a.txt" in str(step["footprint"]) for step in steps)
    finally:
        sys.modules.pop("late", None)
        gymnasium.registry.pop("Late-v0")
