"""The report inside a notebook's page."""

import html
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cells import record, run_of
from feint.base.errors import InputError
from feint.results.attempts import Attempt
from feint.results.render.inline import show

NAME = """"></iframe><script>document.title='ran'</script>&amp;"""


def test_in_a_browser_the_report_and_the_notebook_leave_each_other_alone(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    folder = run_of(tmp_path / "run", record("none", [9, 8], NAME), record("pgd", [1, 2], NAME))
    notebook = tmp_path / "notebook.html"
    notebook.write_text(
        f"<meta charset=utf-8><title>mine</title><style>td {{ color: red }}</style><h1>Mine</h1>"
        f"{show(folder.path)._repr_html_()}"
    )
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser).new_page(offline=True)
        page.goto(notebook.as_uri())
        frame = page.frame_locator("iframe")
        frame.locator("nav a").last.click()
        cell = frame.locator("#s1 td").first
        assert frame.locator("h1").text_content() == NAME and page.title() == "mine"
        assert cell.evaluate("cell => getComputedStyle(cell).color") == "rgb(28, 33, 40)"
        assert cell.evaluate("() => scrollY") > 0
        assert page.locator("h1").evaluate("title => getComputedStyle(title).fontSize") == "32px"


def test_a_sweep_shows_its_trials_and_then_its_winner_and_nothing_is_written(tmp_path):
    sweep = shutil.copytree(Path(__file__).parents[1] / "stored" / "sweep-1", tmp_path / "sweep")
    best = pd.read_csv(sweep / "trials.csv").sort_values("rank").iloc[0]
    page = html.unescape(show(sweep)._repr_html_())
    assert f"{best['selection_return']:.1f} <small>" in page and "Verdict" not in page
    run_of(sweep / "best", record("none", [9, 8]), record("pgd", [1, 2]))
    files = sorted(sweep.rglob("*"))
    page = show(str(sweep))._repr_html_()
    assert page.index("Trials on selection seeds") < page.index("Winner: Verdict") and sorted(sweep.rglob("*")) == files


def test_results_left_by_an_earlier_run_are_marked(tmp_path):
    run_of(tmp_path, record("none", [9, 8]))
    assert "interrupted" not in show(tmp_path).page
    with Attempt() as killed:
        killed.take(tmp_path)
    assert "interrupted" in show(tmp_path).page


def test_what_is_no_run_is_refused(tmp_path):
    for wrong in (tmp_path, tmp_path / "absent", pd.DataFrame()):
        with pytest.raises(InputError, match="give the folder that a run wrote"):
            show(wrong)
