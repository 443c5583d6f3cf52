"""The reports' robots, against environments that were written apart from them. Their models stand in for a download."""

import runpy
from pathlib import Path

import numpy as np
import pytest

REPORTS = Path(__file__).parents[2] / "reports" / "suites"


@pytest.mark.parametrize("name", ["Go1", "Berkeley", "G1", "H1"])
def test_a_robot_moves_and_falls_as_the_shared_one_does(name, shared_victims):
    folder = shared_victims / "robots"
    kind = runpy.run_path(REPORTS / "robots.py")[name]
    kind.__init__.__globals__["scene_file"] = lambda robot: str(folder / robot / "scene.xml")
    ours, theirs = kind(), runpy.run_path(folder / "robots.py")[name]()
    np.testing.assert_array_equal(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])
    for action in np.random.default_rng(0).normal(0, 3, (500, ours.model.nu)):
        seen, reward, fell, timed_out, info = ours.step(action)
        expected = theirs.step(action)
        np.testing.assert_array_equal(seen, expected[0])
        assert (reward, fell, timed_out, info["is_success"]) == (*expected[1:4], expected[4]["is_success"])
        if fell:
            break
    assert fell
