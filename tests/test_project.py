import re
import runpy
from pathlib import Path

import pytest

import feint

ROOT = Path(__file__).parents[1]


def test_the_source_root_does_not_shadow_pythons_platform_module():
    assert not (ROOT / "platform" / "__init__.py").exists()


def test_the_reference_is_current():
    assert (
        runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
        == (ROOT / "docs" / "reference.md").read_text()
    )


def test_every_setting_of_an_attack_is_described():
    attacks = (ROOT / "docs" / "reference.md").read_text().split("\n## Attacks")[1].split("\n## ")[0]
    assert "| `steps` |" in attacks
    assert not re.findall(r"(?m)^\| `\w+` \|.*\|  \|$", attacks)


@pytest.mark.parametrize("name", feint.__all__)
def test_every_public_name_exists_and_is_listed(name):
    assert getattr(feint, name).__name__ == name
    assert f"`feint.{name}" in (ROOT / "docs" / "interface.md").read_text()


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("reports/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []
