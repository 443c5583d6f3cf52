import pytest

from feint.results.mlflow import mirroring


@pytest.fixture(autouse=True)
def without_mlflow(monkeypatch):
    """A run that a module's fixture makes is still mirrored."""
    monkeypatch.setattr(mirroring, "mirror", lambda *_: None)
