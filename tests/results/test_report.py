"""The report's statistics, its page in a browser, and its exports."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import toys
from cells import record, run_of
from feint.base.errors import InputError
from feint.results.render.blocks import Entry, Section, Table
from feint.results.render.exports import pdf
from feint.results.render.sections import sections_of
from feint.results.statistics import chance_of_lower, interquartile_mean

NAMES = [
    "<script>document.title='ran'</script>",
    "=1+1",
    r"\input{x} 50% $a_b & #1 ^~ [c](d) *e* é 名",
    "<img src=x onerror=alert(1)>",
]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    cells = [
        record(attack, [100 - loss, 90 - loss - index], name, **({"label": name} if loss == 60 else {}))
        for index, name in enumerate(NAMES)
        for attack, loss in (("none", 0), ("pgd", 160), ("fgsm", 60))
    ]
    folder = run_of(tmp_path_factory.mktemp("hostile"), *cells)
    folder.render()
    folder.export("latex, Markdown,pdf")
    return folder.path


def test_the_aggregates_are_rliables():
    """rliable 1.2.0 gave these, from `aggregate_iqm`, `probability_of_improvement` and its stratified bootstrap."""
    rng = np.random.default_rng(0)
    first, second = rng.random((10, 4)) + [0, 0.2, 0.4, 0.6], (rng.random((10, 4)) + [0.3, 0.2, 0.5, 0.4]).round(1)  # noqa: RUF005
    mean, low, high = interquartile_mean(first.T)
    assert mean == pytest.approx(0.85238766) and (low, high) == pytest.approx((0.747, 0.951), abs=0.01)
    chance, low, high = chance_of_lower(first.T.round(1), second.T)
    assert chance == pytest.approx(0.50625) and (low, high) == pytest.approx((0.411, 0.598), abs=0.025)


def test_many_episodes_of_two_unlike_victims_stay_uncertain(tmp_path):
    cells = [
        record(attack, [value, value + 0.1] * 100, name, group="ppo")
        for name, left in (("a", 1), ("b", 9))
        for attack, value in (("none", 10), ("pgd", left), ("random", 10))
    ]
    sections = {section.title: section for section in sections_of(run_of(tmp_path, *cells).rows())}
    (label, mean, _, beats), _ = sections["Over seeds and environments"].blocks[0].rows
    assert (label.text, str(mean), str(beats)) == ("1. pgd", "0.502 [0.104, 0.9]", "1 [1, 1]")


def test_the_verdict_comes_first_and_published_figures_stand_beside_ours(tmp_path):
    suite = {
        "victims": {"v": str(toys.write_balancer_card(tmp_path / "card"))},
        "threats": {"norm": "linf", "eps": [0.01, 1], "breaking": True},
        "attacks": ["random", {"fgsm": None, "label": "Huang"}],
        "published": [{"source": "Table 9", "victim": "v", "eps": 1, "values": {"none": 77.5, "Huang": 12.25}}],
    }
    job, outcomes = toys.run_inline(suite | {"episodes": 3, "max_steps": 80}, tmp_path / "run")
    job.save(outcomes)
    assert job.folder.render()["published"].fillna(0).tolist() == [77.5, 0, 0, 0, 12.25]
    verdict, _, _, papers, *rest = sections_of(job.folder.rows())
    clean, worst, breaking = verdict.blocks[0].rows[0]
    assert (clean.text, breaking.detail) == ("has a mean return of 80.0", "by Huang")
    assert worst.text.startswith("ends early in all 3 episodes") and worst.detail.startswith("under Huang")
    assert [row[1].detail for row in papers.blocks[-1].rows] == ["(paper: 77.5)", "", "(paper: 12.25)"]
    titles = ["Return against ε", "The worst episodes", "Reward along an episode", "Cost"]
    assert [section.title for section in rest] == titles
    with pytest.raises(InputError, match=r"published\[0\]: unknown victim 'w'"):
        toys.run_inline(suite | {"published": {"source": "T", "victim": "w", "values": {}}}, tmp_path / "run")


def test_a_run_with_only_a_target_has_a_verdict_that_tells_of_its_failures(tmp_path):
    cells = [record(attack, [value, value + 2], target="t") for attack, value in (("fgsm", 1), ("copycat", 7))]
    for cell, rate in zip(cells, (0.5, 0.75), strict=True):
        cell.episodes = [episode | {"success_rate": rate} for episode in cell.episodes]
    broken = record("pgd", [], target="t", status="failed", reason="it broke")
    verdict, omissions, *_ = sections_of(run_of(tmp_path, record("none", [9, 9]), *cells, broken).rows())
    ((_, found),) = verdict.blocks[0].rows
    assert re.fullmatch(r".*75.0% of steps.* return of 8 under copycat.*not every attack ran", str(found))
    assert verdict.preface.startswith("1 of 4 cells failed") and "it broke" in omissions.notes[-1]


def test_a_detector_has_its_columns_and_a_target_its_curves(tmp_path):
    cells = [record("none", [9, 9]), record("fgsm", [1, 3], target="t")]
    for cell, scores in zip(cells, ([0, 0, 0, 2], [2, 2, 2, 0]), strict=True):
        found = {"d": {"threshold": 1, "aim": 0.25, "scores": scores, "unperturbed": [0]}}
        hits = {} if cell.is_clean else {"success_rate": 0.5, "energy": 1}
        cell.episodes = [episode | hits | {"detections": found} for episode in cell.episodes]
    sections = {section.title: section.blocks for section in sections_of(run_of(tmp_path, *cells).rows())}
    table, scatter = sections["Stealth"]
    assert [entry.text for entry in table.rows[0]] == ["fgsm", "0.1", "2", "75.0%", "0.0%", "0.750"]
    lines = [chart.draw().axes[0].lines[0] for chart in (scatter, sections["Return against ε"][2])]
    assert [line.get_xydata().tolist() for line in lines] == [[[0.75, 2]], [[0.1, 0.5]]]


def test_in_a_narrow_browser_names_stay_text_and_nothing_is_fetched(hostile):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser).new_page(
            viewport={"width": 360, "height": 700}, offline=True
        )
        events = []
        page.on("request", lambda request: events.append(request.url.partition(":")[0]))
        page.on("dialog", lambda dialog: events.append("dialog") or dialog.dismiss())
        page.goto((hostile / "report.html").as_uri())
        assert set(events) <= {"file", "data"} and events.count("file") == 1
        assert page.title() == f"{NAMES[0]} · feint" and page.locator("script").count() == 0
        assert page.locator("h2").first.text_content() == "Verdict"
        assert page.locator("#s1 td:first-child").all_text_contents() == NAMES
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("document.images.length && [...document.images].every(image => image.naturalWidth)")


def test_names_stay_text_in_csv_and_markdown(hostile):
    assert pd.read_csv(hostile / "results.csv")["victim"].unique().tolist() == [NAMES[0], "'=1+1", *NAMES[2:]]
    tokens = MarkdownIt("commonmark").enable("table").parse((hostile / "export" / "report.md").read_text())
    parts = [part for token in tokens for part in token.children or ()]
    assert {part.type for part in parts} == {"text", "strong_open", "strong_close", "image"}
    assert set(NAMES) <= {part.content for part in parts}
    assert all((hostile / "export" / part.attrs["src"]).exists() for part in parts if part.type == "image")


def text_of(pdf):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")
    return re.sub(r"\s", "", subprocess.run(["pdftotext", "-raw", pdf, "-"], capture_output=True, text=True).stdout)


def test_the_latex_compiles_and_prints_the_names(hostile, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", f"-output-directory={tmp_path}", "report.tex"]
    subprocess.run(command, cwd=hostile / "export", check=True, capture_output=True)
    text = text_of(tmp_path / "report.pdf")
    assert all(part in text for part in ("<script>document.title=", "=1+1", r"\input{x}50%$a", "[c](d)*e*", "U+540D"))


def test_the_pdf_holds_the_verdict_and_names_stay_text(hostile):
    text = text_of(hostile / "export" / "report.pdf")
    assert all(part in text for part in ("Verdict", "L2errorsatε=0.1", "-65.5[-71.0,-60.0]"))
    assert all(name.replace(" ", "") in text for name in NAMES)


def test_a_table_that_is_wider_and_longer_than_the_page_keeps_every_word_inside_the_margins(tmp_path):
    names = ["w" * 90, "Жертва-θ", '#panic("ran")', *(f"victim-{index}" for index in range(20))]
    rows = [[Entry(f"attack-{row}"), *(Entry(f"{row}.{at}e", "[1, 2]") for at in range(23))] for row in range(40)]
    table = Table("Title", ["Attack", *names], rows, ["/a/long/path" * 30])
    ((name, content),) = pdf.files("W" * 80, [Section("Section", [table])])
    (tmp_path / name).write_bytes(content)
    text = text_of(tmp_path / name)
    assert all(part in text for part in (*names, *(entry.text for row in rows for entry in row)))
    boxes = subprocess.run(["pdftotext", "-bbox", tmp_path / name, "-"], capture_output=True, text=True).stdout
    margin = 15 / 25.4 * 72
    assert min(map(float, re.findall(r'xMin="(.*?)"', boxes))) >= margin - 1
    assert max(map(float, re.findall(r'xMax="(.*?)"', boxes))) <= 595.3 - margin + 3


def test_an_unknown_format_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="--export: unknown format 'docx'; choose from latex"):
        run_of(tmp_path, record("none", [1, 2])).export("svg,docx")
    assert not (tmp_path / "export").exists()
