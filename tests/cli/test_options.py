"""A command hands its options to the Python function of its name."""

import inspect
from contextlib import nullcontext

import pandas as pd
import pytest
from typer.testing import CliRunner

import feint
from feint.cli import app, running


@pytest.fixture
def arguments(monkeypatch):
    """Of a command line, as the real function would bind them."""
    monkeypatch.setattr(running, "_started_early", lambda local_workers: nullcontext())

    def arguments(name, *rest):
        signature, bound = inspect.signature(getattr(feint, name)), {}

        def function(**given):
            bound.update(signature.bind(**given).arguments)
            return pd.DataFrame({"status": ["ok"], "test_return": [1]})

        monkeypatch.setattr(feint, name, function)
        assert CliRunner().invoke(app, [name, *rest], catch_exceptions=False).exit_code == 0
        return bound

    return arguments


@pytest.mark.parametrize("name", ["run", "sweep", "audit", "harden"])
def test_the_function_takes_every_option(name):
    options = inspect.signature(getattr(running, name)).parameters.keys() - {"debug", "trust", "assignments"}
    assert options <= inspect.signature(getattr(feint, name)).parameters.keys()


def test_yaml_is_parsed_and_other_text_stays_text(arguments):
    given = arguments(
        *("audit", "p.onnx", "--env", "{id: A-v0}", "--metric", "length", "--args", "{seed: 3}", "--seed", "0"),
        *("--substitute", "a", "--substitute", "b", "--set", "batch=2", "--trust-remote-code"),
    )
    assert (given["policy"], given["env"], given["metric"]) == ("p.onnx", {"id": "A-v0"}, "length")
    assert (given["args"], given["seed"], given["substitutes"]) == ({"seed": 3}, 0, ["a", "b"])
    assert given["overrides"] == {"trust_remote_code": True, "batch": 2}


def test_what_is_not_given_keeps_the_functions_default(arguments):
    assert arguments("harden", "p.onnx", "--out", "o").keys() == {"policy", "out", "overrides"}
