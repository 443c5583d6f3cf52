"""Whole runs through `feint.run` and `feint.audit`, on a Ray that is already up."""

import asyncio
import os

import pandas as pd
import pytest

import feint
import toys

pytestmark = pytest.mark.usefixtures("ray_session")
POLICIES = """
import os, pathlib, time, torch, feint, toys

HERE = pathlib.Path(__file__).parent

def altered(change):
    policy = toys.balancer()
    policy.module = torch.nn.Sequential(toys.Function(change), policy.module)
    return policy

def in_worker():
    return os.getpid() != int((HERE / "driver").read_text())

def counted():
    if in_worker():
        with open(HERE / "loads", "a") as loads:
            loads.write("x")
    return toys.balancer()

def dies_once():
    if in_worker() and not (HERE / "died").exists():
        (HERE / "died").touch()
        os._exit(1)
    return toys.balancer()

def hangs():
    return altered(lambda s: (time.sleep(999) if in_worker() and s.requires_grad else None, s)[1])

def nan():
    return altered(lambda s: torch.where(s[:, :1].abs() > 0.3, torch.nan, s))

def rounded():
    return altered(lambda s: (100 * s).round())

def detached():
    return altered(torch.detach)
"""


@pytest.fixture
def policies(tmp_path):
    (tmp_path / "driver").write_text(str(os.getpid()))
    (tmp_path / "policies.py").write_text(POLICIES)
    return tmp_path / "policies.py"


def run(tmp_path, victims, workers=None, **changes):
    suite = {"victims": victims, "threats": {"norm": "linf", "eps": 0.5}, "attacks": ["random", "fgsm"]}
    return feint.run(
        suite | {"episodes": 4, "max_steps": 40} | changes, out=tmp_path / "out", workers=workers, quiet=True
    )


def test_a_failed_cell_is_a_row_and_stops_no_other(tmp_path, policies):
    results = run(tmp_path, {name: f"{policies}:{name}" for name in ("nan", "rounded", "detached", "dies_once")})
    cells = {(row.victim, row.attack): (row.status, row.reason) for row in results.itertuples() if row.status != "ok"}
    assert len(results) == 12
    assert {cell: status for cell, (status, _) in cells.items()} == {
        ("nan", "random"): "failed",
        ("nan", "fgsm"): "failed",
        ("rounded", "fgsm"): "failed",
        ("detached", "fgsm"): "not_applicable",
    }
    assert "nan random linf 0.5: the victim gave a non-finite action at step 0" in cells["nan", "random"][1]
    assert "gradient was zero at every step" in cells["rounded", "fgsm"][1]
    assert (tmp_path / "died").exists()


def test_a_step_that_hangs_times_out_and_the_rest_goes_on(tmp_path, policies):
    results = run(tmp_path, {"v": f"{policies}:hangs"}, workers=1, attacks=["fgsm", "random"], timeout=5)
    assert results["status"].tolist() == ["ok", "failed", "ok"] and "no sign of life for 5 s" in results["reason"][1]


@pytest.mark.parametrize("asked", [{"gpus": 99}, {"memory_gb": 1e6}, {"custom": {"moon": 1}}])
def test_a_request_that_no_node_can_meet_is_an_error(tmp_path, asked):
    with pytest.raises(feint.InputError, match=r"no node of Ray's has that; lower resources\.evaluate"):
        run(tmp_path, {"v": str(toys.write_balancer_card(tmp_path / "card"))}, resources={"evaluate": asked})


def test_a_worker_loads_its_victim_once_for_many_shards(tmp_path, policies):
    assert run(tmp_path, {"v": f"{policies}:counted"}, workers=1, batch=1)["episodes"].tolist() == [4, 4, 4]
    assert (tmp_path / "loads").read_text() == "x"


def test_overwritten_weights_are_evaluated_afresh(tmp_path):
    card = toys.write_balancer_card(tmp_path / "card")
    before = run(tmp_path, {"v": str(card)}, workers=0)
    toys.write_balancer_card(card, (0, 0, -1.0, 0))
    after = run(tmp_path, {"v": str(card)}, workers=0)
    assert before["mean_return"][0] == 40 and after["mean_return"][0] < 12
    assert not set(before["cell"]) & set(after["cell"])
    assert len(pd.read_csv(tmp_path / "out" / "episodes.csv")) == 12


def test_a_victim_trains_with_runners_and_is_kept_as_a_card(tmp_path):
    def train(runners):
        return {"train": {"algorithm": "ppo", "env": "CartPole-v1", "steps": 64, "batch": 64, "runners": runners}}

    results = run(tmp_path, {"../a": train(1), "greedy": train(9)}, attacks="fgsm")
    assert results["status"].tolist() == ["ok", "ok", "failed", "failed"]
    assert "needs 10 CPUs, and Ray has 2" in results["reason"][2]
    again = run(tmp_path, {"v": str(tmp_path / "out" / "victims" / "%2E.%2Fa")}, workers=0, attacks="fgsm")
    assert again["mean_return"].tolist() == results["mean_return"].tolist()[:2]


def test_audit_transfers_from_a_substitute_inside_a_notebooks_event_loop(tmp_path):
    victim = toys.write_balancer_card(tmp_path / "victim")
    blind = toys.write_balancer_card(tmp_path / "blind", (1.0, 0, 0, 0))

    async def cell(substitute):
        sizes = {"episodes": 2, "max_steps": 60, "out": tmp_path / "out", "workers": 0, "quiet": True}
        return feint.audit(victim, norm="Linf", eps="0.3", attacks="fgsm", substitutes=[substitute], **sizes).iloc[1]

    informed, misled = asyncio.run(cell(victim)), asyncio.run(cell(blind))
    assert (informed["access"], informed["substitutes"], informed["eps_unit"]) == ("black_box", "victim", "raw")
    assert informed["mean_return"] < 20 and misled["mean_return"] == 60
