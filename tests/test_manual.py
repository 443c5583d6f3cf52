"""The manual's examples."""

import re
import runpy
import shlex
import tomllib
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
import typer

import toys
from feint.base.yaml_text import parse_yaml
from feint.cli import app
from feint.commands.check import PolicyCheck
from feint.defenses import DEFENSES
from feint.metrics import RETURN
from feint.runtime.worker import Worker
from feint.suite.drivers.evaluator import per_step
from feint.suite.schema.files import build_suite
from feint.tuning.files import build_sweep
from feint.victims import load_policy

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("reports/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def found(language, pattern):
    return [
        pytest.param(text, id=page.stem)
        for page in PAGES
        for text in blocks(page, language)
        if re.search(pattern, text)
    ]


@pytest.fixture
def examples(tmp_path):
    """The files that the pages give, each under the name in its first line."""
    for page in ("audit-a-policy.md", "compare-an-attack.md", "composing.md", "extending.md"):
        for text in blocks(ROOT / "docs" / page, "(?:python|yaml)"):
            (tmp_path / text.split()[1]).write_text(text)
    return tmp_path


@pytest.mark.parametrize("text", found("yaml", r"(?m)^(victims|space):"))
def test_each_suite_and_tune_config_is_valid(text, examples):
    written = {"name": "example", **parse_yaml(text)}
    if "space" in written:
        assert build_sweep(written, None, {}).space
    else:
        base = examples if re.search(r"\.py:[A-Z]", text) else ROOT
        assert build_suite({"threats": {"norm": "l2", "eps": 1}, **written}, {}, base).victims


@pytest.mark.parametrize("text", found("sh", r"(?m)^feint "))
def test_each_command_has_the_flags_that_it_is_shown_with(text):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"(?m)^feint .*", text.replace("\\\n", " ")):
        _, name, *words = shlex.split(line, comments=True)
        flags = {word.strip("[]").partition("=")[0] for word in words if word.lstrip("[").startswith("--")}
        assert flags <= {flag for parameter in commands[name].params for flag in parameter.opts}


def test_the_example_of_a_module_balances_the_pole(tmp_path):
    (tmp_path / "mine.py").write_text(blocks(ROOT / "docs" / "policies.md", "python")[0])
    assert len(toys.played(load_policy(f"{tmp_path}/mine.py:make_policy")[0], 500)) == 500


def means(outcomes):
    return {(o.cell.defended_by, o.cell.attack.label): RETURN.mean(o.episodes) for o in outcomes}


def test_the_example_of_a_learned_attack_is_short_resumes_and_beats_its_untrained_self(examples, monkeypatch):
    assert len((examples / "search.py").read_text().splitlines()) < 40
    whole = toys.run_inline(examples / "search.yaml", examples / "whole")[1]
    found = means(whole)
    assert found["none", "Search"] < found["none", "random"] / 2
    assert found["none", "Search(rounds=0)"] == 200

    reported = []

    def report(worker, fraction):
        if worker._step.kind == "fit":
            reported.append(fraction)
            if len(reported) == 12:
                raise RuntimeError("interrupted")

    monkeypatch.setattr(Worker, "report", report)
    assert "interrupted" in toys.run_inline(examples / "search.yaml", examples / "cut")[1][1].reason
    resumed = toys.run_inline(examples / "search.yaml", examples / "cut")[1]
    assert reported == [done / 20 for done in range(1, 21)]
    assert resumed[1].fitted.digest == whole[1].fitted.digest


def test_the_example_of_a_defence_with_memory_helps_against_noise_alone(examples):
    found = means(toys.run_inline(examples / "average.yaml", examples / "run")[1])
    assert found["Average", "none"] == 200
    assert found["Average", "random"] > 1.2 * found["none", "random"]
    assert found["Average", "pgd"] < 50


@pytest.mark.parametrize("installed", [False, True])
def test_the_example_of_an_environment_and_a_defence_does_what_it_says(examples, monkeypatch, installed):
    if installed:
        (metadata := examples / "package" / "snap-1.dist-info").mkdir(parents=True)
        (examples / "snap.py").rename(examples / "package" / "snap.py")
        groups = tomllib.loads(blocks(ROOT / "docs" / "extending.md", "toml")[0])["project"]["entry-points"]
        (metadata / "METADATA").write_text("Name: snap\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[feint.defenses]\nsnap = {groups['feint.defenses']['snap']}\n")
        DEFENSES.names()
        monkeypatch.delitem(vars(DEFENSES), "_entries")
        monkeypatch.syspath_prepend(examples / "package")
        (examples / "lamp.yaml").write_text((examples / "lamp.yaml").read_text().replace("snap.py:Snap", "snap"))
    found = means(toys.run_inline(examples / "lamp.yaml", examples / "run")[1])
    assert list(found.values()) == [1, pytest.approx(0.5, abs=0.15), 1, 1]


def test_the_composed_attacks_run_and_keep_to_their_schedules(examples):
    quick = {"attacks.st.calibration_steps": 120, "max_steps": 30}
    outcomes = toys.run_inline(examples / "compose.yaml", examples / "run", overrides=quick)[1][1:]
    for outcome, rate in zip(outcomes, [1, 0.25, 0.5, 0.25], strict=True):
        assert 0 < per_step(outcome.episodes, "attacked_fraction") <= rate


CLEANRL = """
import torch
from torch import nn

class Agent(nn.Module):
    def __init__(self, envs):
        super().__init__()
        inputs, outputs = envs.single_observation_space.shape[0], envs.single_action_space.shape[0]
        self.critic = nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, 1))
        self.actor_mean = nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))
        self.actor_logstd = nn.Parameter(torch.zeros(1, outputs))
"""


def test_the_cleanrl_agent_acts_as_behind_its_own_wrappers(tmp_path, monkeypatch):
    """The agent here is a stand-in with the attributes of CleanRL's."""
    saving, policy_file, recurrent_file = blocks(ROOT / "docs" / "own-module.md", "python")
    (tmp_path / "ppo_continuous_action.py").write_text(CLEANRL)
    (tmp_path / "cleanrl_policy.py").write_text(policy_file)
    (tmp_path / "recurrent.py").write_text(recurrent_file)
    monkeypatch.chdir(tmp_path)
    normalized = gymnasium.wrappers.NormalizeObservation(gymnasium.make("Hopper-v5"))
    env = gymnasium.wrappers.TransformObservation(normalized, lambda seen: np.clip(seen, -10, 10), None)
    envs = gymnasium.vector.SyncVectorEnv([lambda: env])
    agent = runpy.run_path("ppo_continuous_action.py")["Agent"](envs)
    envs.reset(seed=5)
    for _ in range(100):
        envs.step(envs.action_space.sample())
    exec(saving, {"envs": envs, "agent": agent, "args": SimpleNamespace(seed=1), "torch": torch, "np": np})
    normalized.update_running_mean = False
    seen, actions = env.reset(seed=0)[0], []
    for _ in range(5):
        actions.append(agent.actor_mean(torch.tensor(seen).float()).clamp(-1, 1).numpy(force=True))
        seen = env.step(actions[-1])[0]
    check = PolicyCheck.of({"load": "cleanrl_policy.py:make_policy", "args": {"seed": 1}, "action_mode": "sample"}, {})
    np.testing.assert_allclose(toys.played(check.policy, 5), actions, atol=1e-4)
    assert check.cells[0].victim.action_mode == "sample"
    assert {"mad", "critic"} <= {cell.attack.name for cell in check.cells if not cell.why_not_applicable()}
    assert PolicyCheck.of({"load": "recurrent.py:Recurrent", "env": "CartPole-v1"}, {}).policy.initial_memory(1)
