import pytest
from matplotlib.figure import Figure

from feint.results.render.blocks import Chart


@pytest.fixture
def no_figures(monkeypatch):
    """Every chart is blank, for a test that reads no picture. Drawing them is most of what a small report costs."""
    monkeypatch.setattr(Chart, "draw", property(lambda _: Figure, lambda *_: None), raising=False)
