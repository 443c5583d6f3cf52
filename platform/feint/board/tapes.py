"""A row's attack as a file: what was delivered at each step of its first episodes, and the actions that followed.

A replay plays the recorded actions, and holds the victim's own to them. Otherwise the last bit of another machine's
arithmetic would grow into another episode, for which the errors were not made.
"""

import io
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from feint.base.errors import StepError, brief
from feint.board.table import Figure
from feint.commands.run import Job
from feint.rollout import Forced
from feint.rollout.recorders.episodes import play
from feint.rollout.scene import Scene
from feint.rollout.stepper import Stepper, Transition
from feint.runtime.in_process import as_in_a_new_process
from feint.runtime.worker import Worker
from feint.suite.steps.base import PolicyRef
from feint.suite.steps.evaluate import Evaluate

_MOST_BYTES = 200_000
"""Of one attack. Its first episode is always kept."""
_ROUNDING = 1e-4
_PARTS = ("errors", "actions")


class _Recorder:
    def __init__(self, size: int, as_delivered: bool) -> None:
        """What was delivered lies in the ball, and so takes far less room than what was proposed."""
        self._size, self._as_delivered = size, as_delivered
        self.steps: dict[int, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)

    def record(self, transition: Transition, attack_seconds: float) -> None:
        errors = transition.perturbation if self._as_delivered else transition.proposal
        errors = torch.zeros(len(transition.episodes), self._size) if errors is None else errors.detach().float()
        rows = zip(transition.episodes, errors.numpy().copy(), transition.action.numpy().copy(), strict=True)
        for place, error, action in rows:
            self.steps[place].append((error, action))


def _episodes(job: Job, shards: Sequence[Evaluate]) -> Iterator[list[np.ndarray]]:
    worker = Worker(job.store)
    for shard in (shard for shard in shards if shard.threat):
        with worker.prepared(shard):
            arena = shard.arena(worker)
            shard.run(worker, recorder := _Recorder(arena.size, arena.threat.traits.differentiable))
        yield from ([np.stack(part) for part in zip(*steps, strict=True)] for steps in recorder.steps.values())


@as_in_a_new_process()
def recorded(job: Job, attacks: Mapping[str, Sequence[Evaluate]]) -> bytes:
    """An `.npz` with the arrays FIGURE.EPISODE.errors, in units of ε, and FIGURE.EPISODE.actions: [steps, size]."""
    arrays: dict[str, np.ndarray] = {}
    for figure, shards in attacks.items():
        size = 0
        for index, parts in enumerate(_episodes(job, shards)):
            size += sum(len(zlib.compress(part.tobytes())) for part in parts)
            if index and size > _MOST_BYTES:
                break
            arrays |= {f"{figure}.{index}.{name}": part for name, part in zip(_PARTS, parts, strict=True)}
    np.savez_compressed(content := io.BytesIO(), allow_pickle=False, **arrays)
    return content.getvalue()


class _Playback:
    def __init__(self, errors: list[torch.Tensor], actions: list[torch.Tensor]) -> None:
        self._errors, self._actions = pad_sequence(errors), pad_sequence(actions)

    def propose(self, scene: Scene) -> Forced:
        return Forced(self._actions[scene.time, scene.episodes], self._errors[scene.time, scene.episodes])

    def record(self, transition: Transition, attack_seconds: float) -> None:
        if not torch.allclose(transition.greedy, transition.action, 0, _ROUNDING):
            raise StepError("under these errors, the victim does not take the recorded actions")


@as_in_a_new_process()
def replayed(job: Job, file: Path | io.BytesIO, name: str, figure: Figure) -> list[float]:
    """The returns of the episodes that the file has. The threat is enforced, and they must be those of the figure."""
    # As in a step. On a busy machine, more threads would spend a hundred times as long waiting for each other.
    torch.set_num_threads(1)
    cell = next(cell for cell in job.cells if cell.threat)
    assert cell.threat and isinstance(cell.victim.origin, PolicyRef)
    threat = cell.threat.model_copy(update={"eps": min(figure.eps, cell.threat.eps)})
    victim = Worker(job.store).policy(cell.victim.origin)
    stepper = Stepper(victim, threat, recipe=cell.victim.recipe, max_steps=job.suite.max_steps)
    try:
        with np.load(file) as arrays:
            count = sum(key.startswith(f"{name}.") for key in arrays) // len(_PARTS)
            tape = _Playback(*([torch.tensor(arrays[f"{name}.{i}.{part}"]) for i in range(count)] for part in _PARTS))
        returns = [each["return"] for each in play(stepper, tape, range(job.suite.seed, job.suite.seed + count), tape)]
    except (OSError, ValueError, LookupError, RuntimeError, EOFError, BadZipFile, zlib.error) as error:
        raise StepError(f"its attack cannot be played ({brief(error)})") from error
    for now, then in zip(returns, figure.returns, strict=False):
        if not math.isclose(now, then, rel_tol=_ROUNDING, abs_tol=_ROUNDING):
            raise StepError(f"an episode has the return {now:g}, where the row has {then:g}")
    return returns
