"""The step that certifies a batch of clean episodes, and its driver."""

from dataclasses import dataclass, fields, replace
from typing import Any

from feint.certificates import Bounds, Certifier, Pessimist
from feint.envs import spaces_of
from feint.errors import InputError
from feint.rollout.episodes import play
from feint.rollout.stepper import Stepper, units_of
from feint.suite.bench import Bench
from feint.suite.evaluating import Evaluate
from feint.suite.grid import Cell
from feint.suite.steps import Context, all_of
from feint.threat.units import surface_under

VERSION = 1


@dataclass(frozen=True)
class Certify(Evaluate):
    @property
    def group(self) -> str:
        return "certify"

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"certify": VERSION}

    def estimate(self) -> tuple[float, int]:
        seconds, size = super().estimate()
        return 5 + 4 * seconds, size

    def run(self, context: Context, *recorders: Any) -> dict[str, Any]:
        assert self.threat
        victim = context.policy(self.victim)
        # Behind a camera the older frames were perturbed too, so the box covers the whole stack.
        choice = self.threat.surface.model_copy(update={"newest_frame": False})
        whole = self.threat.model_copy(update={"surface": choice})
        surface = surface_under(whole, spaces_of(self.recipe)[0], units_of(victim), self.recipe.stacked)

        def played(policy: Any, *watching: Any) -> list[dict[str, Any]]:
            stepper = Stepper(policy, recipe=self.recipe, action_mode="greedy", max_steps=self.max_steps)
            return play(stepper, None, self.seeds, *watching, *recorders)

        try:
            bounds = Bounds(victim, self.threat, surface)
            played(victim, certifier := Certifier(victim, bounds))
        except InputError as error:
            return {"reason": str(error).partition(";")[0]}
        worst = played(Pessimist(victim, bounds)) if "certified_share" in certifier.sums else []
        return {"sums": certifier.sums, "returns": [episode["return"] for episode in worst]}


async def certificate(bench: Bench, cell: Cell, seeds: range) -> dict[str, Any]:
    """It depends on no attack and no access, so the cells of one budget share it."""
    assert cell.threat
    if cell.defense or cell.victim.action_mode != "greedy":
        return {"reason": "it is for a greedy policy with no defence wrapped round it"}
    clean, threat = bench.unattacked(cell), cell.threat.model_copy(update={"access": "white_box"})
    step = replace(Certify(**{part.name: getattr(clean, part.name) for part in fields(clean)}), threat=threat)
    shards = bench.shards(step, seeds, f"certify {cell.victim.name} {threat.norm} {threat.eps:.4g}")
    results = [stored.result for stored in await all_of(map(bench.executor.run, shards))]
    if not all("sums" in result for result in results):
        return next(result for result in results if "sums" not in result)
    sums = {name: sum(result["sums"][name] for result in results) for name in results[0]["sums"]}
    steps = sums.pop("steps")
    return {name: total / steps for name, total in sums.items()} | {
        "returns": [x for r in results for x in r["returns"]]
    }
