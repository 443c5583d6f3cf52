"""Attacks and defences that users bring as `file.py:Class`, or live from Python."""

import json
import pickle
import shutil
import subprocess
import sys
import threading
import types

import cloudpickle
import pytest
import torch

import feint
import toys
import warm
from feint.attacks import NamedAttack
from feint.base.errors import InputError, StepError
from feint.commands.cell_steps import stored_outcome
from feint.commands.run import Job
from feint.results.folder import RunFolder
from feint.runtime.shipping import pack
from feint.suite.grid.inputs import Inputs
from feint.suite.schema.files import suite_text
from feint.tuning.files import build_sweep
from feint.tuning.study import Study
from feint.usercode.named import without_objects

MINE = """
import enum

import torch

import feint
from helper import GAIN


class Way(enum.Enum):
    UP = 1
    DOWN = -1


class Push(feint.Attack):
    way: Way = Way.UP

    def propose(self, scene):
        return torch.full(scene.ball.shape, GAIN * scene.ball.eps * (1 if self.way is Way.UP else -1))


class Rest(feint.Attack):
    def propose(self, scene):
        return None


class Fixed:
    def __init__(self, delta):
        self.delta = delta

    def propose(self, scene):
        return self.delta.expand(scene.ball.shape)


class Taught(feint.LearnedAttack):
    share: float = 1.0

    def fit(self, fitting):
        return feint.Product({"delta": torch.full((fitting.arena.size,), self.share * fitting.arena.eps)})

    def attacker(self, product, arena):
        return Fixed(product.tensors["delta"])


class Late(feint.Defense):
    def initial_memory(self, observation):
        return {"last": observation}

    def filter_with_memory(self, observation, memory, noise):
        return memory["last"], {"last": observation}
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    toys.write_balancer_card(folder / "card")
    (folder / "mine.py").write_text(MINE)
    (folder / "helper.py").write_text("GAIN = 0.5\n")
    return folder


def written(folder, attacks, **more):
    threats = {"norm": "linf", "eps": 0.1}
    suite = {"victims": {"v": str(folder / "card")}, "threats": threats, "episodes": 2, "max_steps": 20}
    return suite | {"attacks": attacks, **more}


def suite_file(folder, attacks, **more):
    (folder / "suite.yaml").write_text(json.dumps(written(folder, attacks, **more)))
    return folder / "suite.yaml"


def prepared(folder, attacks, overrides=(), **more):
    return Job.prepare(suite_file(folder, attacks, **more), dict(overrides), folder.parent / "run", None)


def keys(job):
    return {step.group: key for key, step in job.plan().missing.items()}


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def sizes(outcomes):
    return {outcome.cell.attack.label: round(outcome.episodes[0]["max_norm"], 6) for outcome in outcomes}


def test_classes_in_a_file_run_under_their_names_and_replay(project, tmp_path):
    attacks = ["mine.py:Push", {"mine.py:Push": {"way": -1}}, {"mine.py:Taught": {"share": 0.25}}]
    job, outcomes = toys.run_inline(suite_file(project, attacks), tmp_path / "run")
    assert sizes(outcomes) == {"none": 0, "Push": 0.05, "Push(way=-1)": 0.05, "Taught(share=0.25)": 0.025}
    job.folder.claim(job.suite.name)
    job.save(outcomes)
    (tmp_path / "run" / "suite.yaml").write_text(suite_text(job.suite))
    for row, outcome in zip(RunFolder(tmp_path / "run").rows(), outcomes, strict=True):
        assert stored_outcome(tmp_path / "run", row, None)[1].scored.shards[0].key == outcome.scored.shards[0].key

    (fitted,) = (tmp_path / "run" / "attacks").iterdir()
    loaded = toys.run_inline(suite_file(project, [{"mine.py:Taught": {"load": str(fitted)}}]), tmp_path / "again")[1]
    assert list(sizes(loaded).values()) == [0, 0.025]


def test_an_edit_changes_only_the_keys_of_its_own_files_and_a_move_changes_none(project, tmp_path):
    attacks = ["fgsm", "mine.py:Push", "mine.py:Rest", {"aat": {"data": {"mix": ["mine.py:Rest"]}}}]
    before = keys(prepared(project, attacks))

    def changed(folder):
        return {group for group, key in keys(prepared(folder, attacks)).items() if key != before[group]}

    assert changed(shutil.copytree(project, tmp_path / "moved")) == set()
    edit(project / "helper.py", "0.5", "0.6")
    assert "evaluate Push" in changed(project)
    assert "evaluate fgsm" not in changed(project)
    edit(project / "helper.py", "0.6", "0.5")
    edit(project / "mine.py", "return None", "return scene.ball.zeros()")
    assert {"evaluate Rest", "evaluate Push", "collect for aat"} <= changed(project)
    assert not {"evaluate fgsm", "evaluate none"} & changed(project)


def test_a_node_runs_the_copy_that_it_was_sent(project, tmp_path):
    job = prepared(project, [{"mine.py:Push": {"way": -1}}], defenses=["mine.py:Late"])
    (step,) = (step for step in job.plan().missing.values() if step.threat)
    (tmp_path / "node").mkdir()
    pack(Inputs.of(job.cells).sources, tmp_path / "node")
    content = cloudpickle.dumps(step)
    shutil.rmtree(project)
    program = """
import pickle, sys
from feint.runtime.store import Store
from feint.runtime.worker import Worker
step = pickle.loads(sys.stdin.buffer.read())
way = step.attack.attack.way
assert way is type(step.attack.attack).propose.__globals__["Way"].DOWN
print(round(Worker(Store("store")).run(step).result["episodes"][0]["max_norm"], 6))
"""
    (tmp_path / "node" / "main.py").write_text(program)
    done = subprocess.run([*warm.python(), "main.py"], input=content, cwd=tmp_path / "node", capture_output=True)
    assert done.stdout.split()[-1:] == [b"0.05"], done.stderr.decode()


def test_a_file_that_a_worker_cannot_run_fails_its_step(project):
    content = cloudpickle.dumps(prepared(project, ["mine.py:Push"]).suite.attacks[0])
    prepared(project, ["fgsm"])
    edit(project / "mine.py", "import enum", "import absent_on_this_node")
    arrived = pickle.loads(content)
    with pytest.raises(StepError, match=r"could not load Push: .*absent_on_this_node.*mine.py, line 2"):
        arrived.attack.propose(None)


def test_a_setting_is_reached_by_the_name_of_the_class(project):
    assert prepared(project, ["mine.py:Push"], {"attacks.Push.way": -1}).cells[1].attack.label == "Push(way=-1)"
    suite_file(project, ["fgsm", "mine.py:Taught"])
    config = {"name": "s", "suite": "suite.yaml", "space": {"attacks.Taught.share": [0.5, 1]}}
    study = Study(build_sweep(config, None, {}), project)
    assert [cell.attack.label for cell in study.cells(study.first)] == ["Taught(share=0.5)"]


ATTACK = "import torch, feint\nclass A(feint.Attack):\n    "
DEFENSE = "import torch, feint\nclass A(feint.Defense):\n    "
REMEMBERS = "def initial_memory(self, o): return {}\n    def filter_with_memory(self, o, m, noise): return {}"


@pytest.mark.parametrize(
    ("key", "name", "code", "message"),
    [
        ("attacks", "gone.py:A", "", "gone.py:A: no such file"),
        ("attacks", "mine.py", "", "name the class, as in mine.py:MyAttack"),
        ("attacks", "mine.py:push", "", "unknown class 'push'; did you mean 'Push'"),
        ("attacks", "mine.py:Late", "", "no subclass of feint.Attack"),
        ("defenses", "mine.py:Push", "", "no subclass of feint.Defense"),
        ("attacks", "bad.py:A", "def A(): ...", "no subclass of feint.Attack"),
        ("attacks", "bad.py:A", "\n1 / 0", r"ZeroDivisionError.*bad.py, line 2"),
        ("attacks", "bad.py:A", "class A(", r"SyntaxError.*bad.py, line 1"),
        ("attacks", "bad.py:A", ATTACK + "pass", "has no method `propose`"),
        ("attacks", "bad.py:A", ATTACK.replace(".Attack", ".LearnedAttack") + "pass", "has no method `fit`"),
        ("attacks", "bad.py:A", ATTACK + "needs = ['gradient']", "unknown word 'gradient'; choose from gradients, q_"),
        ("attacks", "bad.py:A", ATTACK + "def propose(self, s): return torch.ones(4)", r"proposed shape \(4,\)"),
        ("attacks", "bad.py:A", ATTACK + "def propose(self, s): return [0]", "proposed a list"),
        ("attacks", "bad.py:A", ATTACK + "def propose(self, s): return s.eps", r"AttributeError.*bad.py, line 3"),
        ("attacks", "bad.py:random", ATTACK.replace(" A(", " random(") + "pass", "name of another attack"),
        ("attacks", ["mine.py:Push", "bad.py:Push"], MINE, "two classes are named Push"),
        ("defenses", "bad.py:A", DEFENSE + "pass", "has no method `filter`"),
        ("defenses", "bad.py:A", DEFENSE + "def initial_memory(self, o): return o", "add both"),
        ("defenses", "bad.py:A", DEFENSE + "def filter(self, o, noise): return o[:, :2]", "keep the shape"),
        ("defenses", "bad.py:A", DEFENSE + REMEMBERS.format("o", "o"), "must return two things"),
        ("defenses", "bad.py:A", DEFENSE + REMEMBERS.format("[o]", "o, m"), "a row for each"),
        ("defenses", "bad.py:A", DEFENSE + REMEMBERS.format("o", "o, m[:, :1]"), "keep the shape"),
    ],
    ids=lambda value: str(value)[-16:],
)
def test_a_mistake_is_named_before_any_work(project, key, name, code, message):
    (project / "bad.py").write_text(code)
    with pytest.raises(InputError, match=message):
        prepared(project, **{"attacks": ["fgsm"], key: name})


def test_a_label_tells_two_classes_of_one_name_apart(project):
    (project / "new.py").write_text(MINE.replace("GAIN * ", ""))
    assert len(set(keys(prepared(project, ["mine.py:Push", {"new.py:Push": None, "label": "new"}])).values())) == 3


@pytest.mark.parametrize("needs", ["'gradients'", "['gradients']", "{'gradients'}"])
def test_needs_are_plain_strings(project, needs):
    (project / "a.py").write_text(f"{ATTACK}needs = {needs}\n    def propose(self, s): return None")
    cells = prepared(project, ["a.py:A"], threats={"norm": "l2", "eps": 1, "access": "query"}).cells
    assert cells[1].why_not_applicable() == "A needs gradients, which query access does not give"


def test_a_fitted_attacks_folder_cannot_name_code_to_run(project, tmp_path):
    job, outcomes = toys.run_inline(suite_file(project, [{"st": {"when": "random"}}]), tmp_path / "run")
    folder = job.store.checked(outcomes[1].fitted)
    (project / "other.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(folder / "attack.json", '"optimiser": null', f'"optimiser": "{project}/other.py:A"')
    with pytest.raises(InputError, match="optimiser"):
        prepared(project, [{"st": {"load": str(folder)}}])
    assert not (tmp_path / "ran").exists()


def test_a_defence_remembers_what_was_delivered_in_each_episode_and_no_probe(project):
    """Behind `Late` the victim acts on the step before, while PGD calls it many times and episodes leave the batch."""
    defense = prepared(project, ["fgsm"], defenses=["mine.py:Late"]).suite.defenses[0].settings
    bare = toys.balancer()
    pgd = toys.sized("pgd", toys.arena(bare, norm="linf", eps=0.2))
    tape = toys.transitions(defense.wrap(bare, None), pgd, range(4), 200, norm="linf", eps=0.5)
    last = {}
    for step in tape:
        shown = [last.get(episode, now) for episode, now in zip(step.episodes, step.delivered, strict=True)]
        assert torch.equal(step.action, bare(torch.stack(shown)).actions.greedy())
        last = dict(zip(step.episodes, step.delivered, strict=True))
    assert len({len(step.episodes) for step in tape}) > 1


def live(gain=1.0):
    class Live(feint.Attack):
        network: object = None
        sign: int = 1

        def propose(self, scene):
            size = self.network.bias.item() if self.network else 1
            return torch.full(scene.ball.shape, gain * size * self.sign * scene.ball.eps)

    return Live


def biased(value):
    network = torch.nn.Linear(1, 1)
    network.load_state_dict({"weight": torch.zeros(1, 1), "bias": torch.tensor([value])})
    return network


def test_a_live_attack_is_keyed_by_its_code_and_by_all_that_it_holds(project):
    def key(attack):
        return Job.prepare(written(project, [attack]), {}, project / "run", None).cells[1].attack.identity()

    assert key(live()) == key(live()()) != key(live(0.5))
    assert key({live(): {"sign": -1}}) == key(live()(sign=-1)) != key(live())
    assert key(live()(network=biased(0.5))) == key(live()(network=biased(0.5))) != key(live()(network=biased(0.25)))


def test_a_live_attack_may_hold_an_array_and_be_swept(project):
    attack = live()(network=torch.ones(3).numpy())
    assert NamedAttack(attack).label == "Live(network=<ndarray>)"
    config = {"name": "s", "suite": written(project, [live()]), "space": {"attacks.Live.sign": [1, -1]}}
    study = Study(build_sweep(config, None, {}), project)
    assert study.fingerprint()
    assert without_objects(study.written(study.first))["attacks"] == [{"live://Live": {"sign": 1}}]


def test_live_objects_reach_rays_workers(project, ray_session, monkeypatch):
    """They are defined as in a notebook. One that cannot travel fails its own cell."""
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    notebook = vars(sys.modules["__main__"])
    exec(compile(MINE.replace("from helper import GAIN", "GAIN = 0.5"), "<ipython-input-1>", "exec"), notebook)
    exec("class Locked(Rest):\n    lock: object", notebook)
    own = [notebook["Push"](way=-1), notebook["Taught"], notebook["Locked"](lock=threading.Lock())]
    suite = written(project, [*own, f"{project}/mine.py:Rest"], defenses=[notebook["Late"]()])
    results = feint.run(suite, out=project.parent / "run", workers=1, quiet=True).set_index("attack")
    assert dict(results["max_norm"].dropna().round(6)) == {"none": 0, "Push": 0.05, "Taught": 0.1, "Rest": 0}
    assert "Locked cannot be sent to a worker" in results.loc["Locked", "reason"]
    assert set(results["defense"]) == {"Late"}
