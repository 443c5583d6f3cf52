"""A run of one build of torch, taken up under another of the same version."""

from importlib.metadata import version

import pytest

import toys
from feint.commands.replay import replay
from feint.commands.run import Job
from feint.results.verdicts.comparison import comparison
from feint.suite.grid import subjects

BASE = version("torch").partition("+")[0]


@pytest.mark.parametrize("build", ["+cu130", ""])
def test_it_is_extended_compared_and_replayed(tmp_path, monkeypatch, build):
    def run(name, torch, **changes):
        monkeypatch.setattr(subjects, "version", lambda package: torch if package == "torch" else version(package))
        missing = Job.prepare(suite | changes, {}, tmp_path / name, None).plan().missing
        job, outcomes = toys.run_inline(suite | changes, tmp_path / name)
        job.save(outcomes)
        job.folder.render()
        return job.folder, [step.label for step in missing.values()]

    suite = {"victims": {"v": str(toys.write_balancer_card(tmp_path / "card"))}, "episodes": 2, "max_steps": 9}
    suite |= {"threats": {"norm": "linf", "eps": 0.1}, "attacks": [{"st": {"calibration_steps": 8}}]}
    there, _ = run("there", BASE + build)
    here, _ = run("here", f"{BASE}+cpu")
    assert comparison(there.rows(), here.rows()) and "as recorded" in replay(there.path, {}, None, None, None, 15)
    assert run("there", f"{BASE}+cpu", attacks=[*suite["attacks"], "fgsm"])[1] == ["v fgsm linf 0.1"]
