import sys

import ray
from ray._private.worker import print_worker_logs

from feint.runtime.connection import connected


def say(line):
    print_worker_logs({"lines": [line], "pid": "raylet"}, sys.stdout)


def test_ray_is_silent_from_the_start_of_init_to_the_end_of_shutdown(monkeypatch, capsys):
    """Shutting down, it prints the repeated messages that it has held back."""
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda *_, **__: say("while starting"))
    monkeypatch.setattr(ray, "shutdown", lambda: say("while stopping"))
    with connected(None, 1, {}):
        say("while running")
    say("afterwards")
    printed = capsys.readouterr().out
    assert "while" not in printed
    assert "afterwards" in printed
