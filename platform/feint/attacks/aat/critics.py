"""Stage 1: Q and V by expectile regression, and from them the advantage of every step in the data (Eq. 9–11).

The reward is the attacker's: the metric's signal. `a` is the action that the victim would take if left alone.
A perturbation acts on the world only through the action that it causes, so that action stands for δ in Q(s, a, δ).
"""

import copy
import tempfile
from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.signal import lfilter
from torch import Tensor, nn

from feint.base.seeds import Seed
from feint.base.settings import Count, Number, Positive
from feint.base.trees import leaves
from feint.datasets.reader import Dataset, Window
from feint.datasets.scratch import ScratchFile
from feint.learning.descent import descend, seeded, trail
from feint.learning.encoders import ActionCode, Standardiser, mlp
from feint.learning.replay import replay
from feint.learning.stage import Fitting, Product, Stage
from feint.simulators.spaces import is_image, space_tree
from feint.threat.norms import unit

Fraction = Annotated[Number, Field(gt=0, lt=1)]
_TARGET_RATE = 0.02
_CHUNK = 1024


class Critics(Stage):
    """Q and V, from which come the advantages. They are fitted again only if one of these, or the data, changes."""

    version: ClassVar[int] = 2

    gamma: Fraction | None = None
    """The discount γ: 0.97 on pixels and 0.99 on vectors, unless given."""
    expectile: Fraction = 0.7
    """σ. At 0.5, V is the value of the collectors; towards 1, of the best that the data holds."""
    n_step: Annotated[Count, Field(le=1000)] | None = None
    """Rewards summed before V takes over. Eq. 9 and the `paper` preset have 1."""
    width: Annotated[Count, Field(le=8192)] = 128
    """Of their two hidden layers."""
    updates: Count | None = None
    """Set by the preset, unless given."""
    batch: Annotated[Count, Field(le=65_536)] = 256
    """Steps in an update."""
    learning_rate: Positive = 1e-3
    """Adam's."""
    seed: Seed = 0
    """Of their weights and batches."""

    def seconds(self, pixels: bool, models: int) -> float:
        return (self.updates or 0) * self.batch * (4e-5 * models if pixels else 2e-5)

    def fit(self, fitting: Fitting) -> Product:
        data = fitting.data
        assert data is not None and self.updates
        with tempfile.TemporaryFile() as file:
            scratch = ScratchFile(file)
            scaler, returns = self._write_steps(data, scratch)
            code = ActionCode(fitting.arena.spaces[1])
            with seeded(self.seed):
                values = Values(scaler, code.size, self.width, returns)
            both = nn.ModuleList([values, copy.deepcopy(values).requires_grad_(False)])
            descend(
                both,
                lambda rng: self._losses(values, both[1], scratch, rng.integers(len(data), size=self.batch)),
                updates=self.updates,
                learning_rate=self.learning_rate,
                seed=self.seed,
                monitor=fitting.monitor,
            )
            return _judge(values, scratch, code, len(data))

    def _losses(self, values: "Values", slow: nn.Module, scratch: ScratchFile, steps: np.ndarray) -> dict[str, Tensor]:
        rows = scratch[steps]
        with torch.no_grad():
            trail(slow, values, _TARGET_RATE)
            later = slow(scratch[rows["next"].numpy(force=True)])[1] * values.spread + values.centre
            target = (rows["reward"] + rows["discount"] * later - values.centre) / values.spread
        q, v, base = values(rows)
        # Q's base is fitted by Eq. 9 alone, so V's loss moves only what V adds to it.
        gap = (q - base).detach() - (v - base)
        return {
            "q_loss": ((target - q) ** 2).mean(),  # Eq. 9
            "v_loss": ((self.expectile - (gap < 0).float()).abs() * gap**2).mean(),  # Eq. 10
        }

    def _write_steps(self, data: Dataset, scratch: ScratchFile) -> tuple[Standardiser, Standardiser]:
        """Write each step's features, actions and reward. Returns the statistics of features and of returns."""
        assert self.gamma
        arena = data.arena
        returns = Standardiser(())
        scaler = None
        code = ActionCode(arena.spaces[1])
        vectors = [path for path, space in leaves(space_tree(arena.spaces[0])).items() if not is_image(space)]
        for window, readings in replay(data):
            if window.start == 0:
                episode = data.window(window.index, 0, window.episode.length)
                rewards = -episode["reward"].numpy(force=True)
                discounted = lfilter([1], [1, -self.gamma], rewards[::-1])[::-1].copy()
                returns.observe(torch.as_tensor(discounted))
            clean = code(window["clean_action"])
            seen = leaves(window.seen)
            player = torch.eye(len(readings))[window.episode.shard.player].expand(len(window), -1)
            parts = [seen[path].reshape(len(window), -1).float() for path in vectors]
            features = torch.cat([*parts, *(reading.features for reading in readings), clean, player], -1)
            scaler = scaler or Standardiser(features.shape[1:])
            scaler.observe(features)
            change = code(window["attacked_action"]) - clean
            legal = readings[window.episode.shard.player].parameters.isfinite().reshape(len(window), -1)
            actions = {"clean": clean, "change": change, "legal": legal}
            scratch.append({"features": features, **actions, **self._ahead(window, discounted)})
        assert scaler is not None
        return scaler, returns

    def _ahead(self, window: Window, discounted: np.ndarray) -> dict[str, Tensor]:
        """The next `n_step` rewards, and the step whose value follows. Only a real end has no value after it."""
        assert self.gamma and self.n_step
        last = window.episode.length - 1
        steps = np.arange(window.start, window.stop)
        ahead = np.minimum(steps + self.n_step, last)
        over = (steps + self.n_step > last) & (window.episode.ended == "terminated")
        discount = np.where(over, 0, self.gamma ** (ahead - steps))
        return {
            "reward": torch.as_tensor(discounted[steps] - discount * discounted[ahead]).float(),
            "discount": torch.as_tensor(discount).float(),
            "next": torch.as_tensor(ahead - window.start + window.rows.start),
        }


class Values(nn.Module):
    """Q and V share a base, the value of leaving the step alone.

    Its error is far larger than what one step's perturbation does, and cancels in Q − V.
    """

    def __init__(self, scaler: Standardiser, code_size: int, width: int, returns: Standardiser) -> None:
        super().__init__()
        self.centre = float(returns.mean)
        self.spread = 1 / float(returns.gain)
        self.scaler = scaler
        self.trunk = nn.Sequential(mlp(len(scaler.mean), width, width), nn.SiLU())
        self.outputs = nn.Linear(width, 2 + 2 * code_size)
        nn.init.zeros_(self.outputs.weight)
        nn.init.zeros_(self.outputs.bias)

    def parts(self, rows: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The base, what V adds to it, and what Q adds for each entry of the change of action and of its square."""
        outputs = self.outputs(self.trunk(self.scaler(rows["features"])))
        return outputs[:, 0], outputs[:, 1], outputs[:, 2:]

    def forward(self, rows: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Q, V and their base, as standard scores of the return."""
        (base, offset, effects) = self.parts(rows)
        change = rows["change"]
        return base + (effects * torch.cat([change, change**2], -1)).sum(-1), base + offset, base


@torch.no_grad()
def _judge(values: Values, scratch: ScratchFile, code: ActionCode, steps: int) -> Product:
    """For each step, the advantage of what was done; then the action that Q rates highest, and its advantage."""
    chunks = [slice(start, start + _CHUNK) for start in range(0, steps, _CHUNK)]
    shifts = torch.cat([scratch[chunk]["change"].norm(dim=-1) for chunk in chunks])
    usual_shift = float(shifts.square().sum() / shifts.count_nonzero().clamp_min(1)) ** 0.5
    parts: dict[str, list[Tensor]] = {"advantage": [], "best_action": [], "best_advantage": []}
    for chunk in chunks:
        rows = scratch[chunk]
        clean = rows["clean"]
        if code.choices:
            # Q is a sum over the entries of the one-hot change, so one pass rates every action.
            linear, square = values.parts(rows)[2].chunk(2, -1)
            best = code.decode((linear + square * (1 - 2 * clean)).where(rows["legal"], -torch.inf))
        else:
            # The data says little about Q far from the clean action, so go uphill only as far as its shifts do.
            best = code.decode(clean + usual_shift * unit(values.parts(rows)[2][:, : code.size]))
        for name, change in (("advantage", rows["change"]), ("best_advantage", code(best) - clean)):
            q, v, _ = values(rows | {"change": change})
            parts[name].append((q - v) * values.spread)  # Eq. 11
        parts["best_action"].append(best)
    tensors = {name: torch.cat(pieces) for name, pieces in parts.items()}
    advantage = tensors["advantage"]
    means = {"changed": advantage[shifts > 0], "unchanged": advantage[shifts == 0]}
    facts = {f"mean_advantage_{name}": float(found.mean()) for name, found in means.items() if len(found)}
    return Product(tensors, facts | {"std_advantage": float(advantage.std(correction=0))})
