"""The manual's examples."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

import toys
from feint.attacks import ATTACKS
from feint.base.yaml_text import parse_yaml
from feint.cli import app
from feint.defenses import DEFENSES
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


@pytest.mark.parametrize("text", found("yaml", r"(?ms)\A(?!# lamp).*^(victims|space):"))
def test_each_suite_and_tune_config_is_valid(text):
    written = {"name": "example", **parse_yaml(text)}
    if "space" in written:
        assert build_sweep(written, None, {}).space
    else:
        assert build_suite({"threats": {"norm": "l2", "eps": 1}, **written}, {}, ROOT).victims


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


def test_the_example_of_an_attack_a_defence_and_an_environment_does_what_it_says(tmp_path, monkeypatch):
    page, package = ROOT / "docs" / "extending.md", tmp_path / "package"
    (metadata := package / "mine-1.dist-info").mkdir(parents=True)
    for text in blocks(page, "python") + blocks(page, "yaml"):
        name = text.split()[1]
        ((package if name == "mine.py" else tmp_path) / name).write_text(text)
    groups = tomllib.loads(blocks(page, "toml")[0])["project"]["entry-points"]
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "".join(f"[{group}]\n{name} = {target}\n" for group, own in groups.items() for name, target in own.items())
    )
    for registry in (ATTACKS, DEFENSES):
        registry.names()
        monkeypatch.delitem(vars(registry), "_entries")
    monkeypatch.syspath_prepend(package)
    outcomes = toys.run_inline(tmp_path / "lamp.yaml", tmp_path / "run")[1]
    means = [sum(episode["return"] for episode in outcome.episodes) / 40 for outcome in outcomes]
    assert means == [1, pytest.approx(0.5, abs=0.15), means[1], 1, 1, 1]
