"""Runs made of given returns."""

import json

from feint.results.folder import RunFolder
from feint.results.records import CellRecord
from feint.results.tables import results_frame, rows_of


def record(attack, returns, victim="v", same=False, **changes):
    episodes = [
        {"seed": seed, "return": value, "length": 1 + 2 * seed, "ended": "terminated", "max_norm": 0.1}
        | {"attacked_fraction": seed % 2, "attack_ms": 1, "trajectory": "t" if same else f"t{seed}"}
        for seed, value in enumerate(returns)
    ]
    threat = {"access": "white_box", "norm": "l2", "eps": 0.1, "eps_unit": "raw", "surface": "all"}
    if attack == "none":
        threat = dict.fromkeys(threat, "") | {"eps": 0.0}
    names = {
        "cell": f"{victim}-{attack}".encode().hex(),
        "env": "Env-v0",
        "victim": victim,
        "defense": "none",
        "attack": attack,
        "label": attack,
    }
    rest = {"quantize": None, "action_mode": "greedy", "substitutes": "", "chosen": "", "status": "ok", "reason": ""}
    return CellRecord.from_json(
        names | threat | rest | {"settings": {}, "selection": {}, "episodes": episodes} | changes
    )


def run_of(path, *records, **suite):
    folder = RunFolder(path)
    folder.claim(name := records[0].victim)
    folder.save(name, json.dumps({"name": name, **suite}), records)
    return folder


def table_of(records):
    return results_frame(rows_of(records))
