"""The shipped suites of the two papers."""

import re
from pathlib import Path

import pytest

import toys
from feint.base.yaml_text import parse_yaml
from feint.commands.run import Job
from feint.results.records import record_of
from feint.suite.drivers.cell import Outcome
from feint.suite.schema.files import build_suite, shipped, suite_text

PAPERS = [name for name in shipped("suites") if re.match(r"\w+-(table|figure)-|copycat-paper", name)]


@pytest.mark.parametrize("preset", [None, "small"])
@pytest.mark.parametrize("name", PAPERS)
def test_it_plans_and_every_published_figure_has_its_cell(tmp_path, name, preset):
    if preset is None and "pixels: true" in shipped("suites")[name].read_text():
        toys.needs_opengl()
    job = Job.prepare(name, {}, tmp_path, None, preset=preset)
    assert suite_text(build_suite(parse_yaml(text := suite_text(job.suite)), {}, tmp_path)) == text
    hours = sum(step.estimate()[0] for step in job.plan().missing.values()) / 3600
    assert hours < 1 if preset else hours > 3
    assert {cell.attack.label for cell in job.cells if not cell.why_not_applicable()} > {"none"}
    shown = [
        found for cell in job.cells for found in record_of(Outcome(cell, {}), job.suite.published).published.values()
    ]
    assert {value for value, _ in shown} >= {
        value for column in job.suite.published for key, value in column.values.items() if key != "none"
    }


def test_the_manual_names_each():
    page = (Path(__file__).parents[2] / "docs" / "papers.md").read_text()
    assert [name for name in PAPERS if f"`{name}`" not in page] == []
