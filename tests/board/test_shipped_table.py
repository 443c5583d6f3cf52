"""The table in reports/leaderboard, under the real `auto`."""

from pathlib import Path

from feint.board.page import page
from feint.board.table import Board
from feint.suite.schema.files import build_suite

ROOT = Path(__file__).parents[2]


def test_the_shipped_table_is_valid_and_its_page_is_current():
    board = Board(ROOT / "reports" / "leaderboard")
    assert len(board.names(())) == 2 * 43 + 12 * 5 + 4 * 3
    assert page(board) == (board.folder / "README.md").read_text(encoding="utf-8")
    for name in board.names(["unitree", "playground", "paad/*-ant"]):
        assert build_suite(board.tasks[name].suite, {}, ROOT).threats
