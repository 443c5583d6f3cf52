"""What runs inside a worker process or a Ray actor: one step at a time, with its policies kept loaded between steps."""

import json
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from safetensors.torch import load as load_tensors
from safetensors.torch import save as save_tensors
from threadpoolctl import ThreadpoolController
from torch import Tensor

from feint.base import heartbeat
from feint.base.devices import computing_on, moved, on_host
from feint.base.errors import InputError, StepError, brief
from feint.base.temporary import remove_abandoned, temporary_folder
from feint.learning.fitted import Fitted
from feint.runtime.cuda_errors import CudaError, met_cuda_error
from feint.runtime.store import Store
from feint.simulators.gym import forget_scripts
from feint.suite.steps.base import Artifact, Curves, Damaged, PolicyRef, Step, Stored
from feint.suite.steps.user_code import edited_error
from feint.usercode.identity import places_of
from feint.usercode.identity.footprint import Footprint
from feint.usercode.identity.tracking import Tracker
from feint.victims import load_policy
from feint.victims.policy import Policy

_POLICIES_KEPT = 8
_NOTES = "feint.notes"
"""The tensor of a checkpoint that holds the worker's own part of it, as JSON."""


class Status(NamedTuple):
    """How far a running step has come."""

    fraction: float = 0.0
    curves: Curves = []  # noqa: RUF012
    silence: float = 0.0
    """Seconds since its last sign of life."""


class Worker:
    def __init__(
        self,
        store: Store,
        device: str = "cpu",
        unfit: Callable[[], str] = str,
        import_path: Sequence[str] = (),
        logs: bool = True,
    ) -> None:
        """
        Args:
            device: it may be `auto`, since Ray's GPUs are only numbers.
            unfit: says what this node lacks.
            import_path: the driver's `sys.path`, where that is on this machine.
            logs: whether it prints a line for each step.
        """
        self._store, self._unfit, self._logs = store, unfit, logs
        sys.path.extend(folder for folder in import_path if folder not in sys.path)
        self.device = "cuda" if device == "cuda" or (device == "auto" and torch.cuda.is_available()) else "cpu"
        self._policies: LRUCache[str, Policy] = LRUCache(_POLICIES_KEPT)
        self._edited: set[Path] = set()
        self._tracker: Tracker | None = None
        self._blas = ThreadpoolController().select(user_api="blas")
        self._fraction = 0.0
        self.curves: Curves = []

    def begin(self) -> None:
        """From here on, `status` is that of the next step."""
        self._fraction = 0.0
        self._resumed = False
        self._earlier: Footprint | None = None
        self.curves = []
        self.worst: list[dict[str, Any]] = []
        heartbeat.beat()

    def run(self, step: Step) -> Stored | StepError:
        """The stored step, or why it failed. Another exception might not unpickle in the driver, so none is raised."""
        self._step = step
        self.begin()
        try:
            self._check_node()
            # Another run may have stored it by now, or a worker that was lost before it could say so.
            if stored := self._store.get(step):
                return stored
            if self._logs:
                print(f"{time.time():.3f} computing {step.kind}/{step.key} on {self.device}: {step.label}", flush=True)
            start = time.monotonic()
            with self.prepared(step):
                with self._unedited(step), self._tracking(step):
                    result = step.run(self)
                    footprint = self._footprint()
                seconds = None if self._resumed else round(time.monotonic() - start, 3)
                return self._store.put(step, result, self.folder, seconds, footprint)
        except Exception as error:
            traceback.print_exc()
            kind = CudaError if met_cuda_error(error, self.device) else StepError
            failure = error if isinstance(error, Damaged) else kind(brief(error))
            failure.add_note(traceback.format_exc())
            # For a debugger in this process. Pickling leaves it behind.
            failure.__cause__ = None if failure is error else error
            return failure

    @contextmanager
    def _unedited(self, step: Step) -> Iterator[None]:
        """A result must be of the code that its key was made from. An edit is also the likeliest cause of an error."""
        self._check_code(step)
        try:
            yield
        finally:
            self._check_code(step)

    def _tracking(self, step: Step) -> AbstractContextManager[None]:
        """A step that runs only the libraries' code reads nothing that its key does not cover."""
        if not (fingerprints := step.fingerprints()):
            return nullcontext()
        if self._tracker is None:
            # In the driver's process, a script may hold what it read while it was tried.
            forget_scripts()
            self._tracker = Tracker(self._store.folder)
        return self._tracker.tracking(fingerprints, step.user_code.policy_files)

    def _footprint(self) -> Footprint | None:
        """Of the running step so far, before a resume too."""
        if not (self._tracker and self._step.fingerprints()):
            return None
        footprint = self._tracker.footprint()
        return footprint.joined(self._earlier) if self._earlier else footprint

    def _check_code(self, step: Step) -> None:
        """This process may have imported an edited file, so undoing the edit does not clear it."""
        self._edited.update(step.user_code.edited())
        for file in sorted(self._edited & step.user_code.files()):
            raise edited_error(file)

    def _check_node(self) -> None:
        if lack := self._unfit():
            raise StepError(lack)
        self._unfit = str
        if self.device == "cuda" and not torch.cuda.is_available():
            raise StepError("`device: cuda`, and torch finds no GPU on its node; see `feint doctor` there")

    @contextmanager
    def prepared(self, step: Step) -> Iterator[None]:
        torch.set_num_threads(step.threads)
        step.user_code.register()
        # A user's code that draws from a global generator must not depend on what this worker ran before.
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        remove_abandoned()
        with temporary_folder() as self._scratch, computing_on(self.device), self._blas.limit(limits=step.threads):
            self.folder = Path(tempfile.mkdtemp(dir=self._scratch))
            yield

    def report(self, fraction: float) -> None:
        self._fraction = fraction
        heartbeat.beat()

    def log(self, update: int, values: Mapping[str, float]) -> None:
        self.curves.append({"update": update, **values})

    def status(self) -> Status:
        """Asked from another thread."""
        return Status(self._fraction, list(self.curves), heartbeat.silence())

    def checkpoint(self, tensors: Mapping[str, Tensor]) -> None:
        whole = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        notes = json.dumps([self.curves, self._footprint(), self.worst])
        whole[_NOTES] = torch.frombuffer(bytearray(notes.encode()), dtype=torch.uint8)
        self._store.keep_checkpoint(self._step, save_tensors(whole))

    def resume(self) -> dict[str, Tensor]:
        content = self._store.checkpoint(self._step)
        tensors = load_tensors(content) if content else {}
        if _NOTES not in tensors:
            return {}
        curves, footprint, worst = json.loads(tensors.pop(_NOTES).numpy().tobytes())
        if footprint:
            earlier = Footprint.from_json(footprint)
            if not earlier.holds(places_of(self._step.fingerprints())):
                return {}
            self._earlier = earlier
        self._resumed = True
        self.curves = curves
        self.worst += worst
        return tensors

    def fetch(self, artifact: Artifact) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        self._store.fetch(artifact, folder)
        return folder

    def locate(self, artifacts: Iterable[Artifact]) -> list[Path]:
        """Every one is checked, so that one repair mends them all."""
        folders, faults = [], []
        for artifact in artifacts:
            try:
                folders.append(self._store.checked(artifact) if self._store.on_disk else self.fetch(artifact))
            except Damaged as fault:
                faults.append(fault)
        if faults:
            raise Damaged(str(faults[0]), [key for fault in faults for key in fault.keys])
        return folders

    def policy(self, ref: PolicyRef) -> Policy:
        key = f"{ref.digest} {ref.bare.env and ref.bare.env.model_dump_json(exclude_unset=True)}"
        if key not in self._policies:
            # Making a network draws from torch's generator, and the step must not depend on what was loaded already.
            with nullcontext() if ref.fitted_defense else on_host(), torch.random.fork_rng([]):
                policy = self._load(ref)
            self._policies[key] = moved(policy)
        return self._policies[key]

    def _load(self, ref: PolicyRef) -> Policy:
        if isinstance(ref.source, PolicyRef):
            assert ref.fitted_defense
            product = ref.fitted_defense.fitted and Fitted(self.fetch(ref.fitted_defense.fitted)).product()
            return ref.fitted_defense.defense.settings.wrap(self.policy(ref.source), product).eval()
        if isinstance(ref.source, Artifact):
            return load_policy(str(self.fetch(ref.source)), ref.env)[0]
        try:
            policy, content = load_policy(ref.source, ref.env, ref.trusted, **ref.options)
        except InputError as error:
            raise StepError(f"a worker could not load {error}") from error
        if ref.repeats and content != (ref.content or ref.digest):
            raise edited_error(ref.source)
        for source in ref.fingerprint.changed() if ref.fingerprint else ():
            if source.certain:
                raise edited_error(source.path)
        return policy
