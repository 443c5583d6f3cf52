"""What runs inside a Ray actor: one step at a time, with its policies kept loaded between steps."""

import random
import tempfile
import traceback
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch

from feint.errors import InputError, StepError, brief
from feint.runtime.store import Store
from feint.suite.steps import Artifact, PolicyRef, Step, Stored
from feint.victims import load_policy
from feint.victims.policy import Policy

_POLICIES_KEPT = 8


class Worker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._policies: OrderedDict[str, Policy] = OrderedDict()
        self._fraction = 0.0

    def run(self, step: Step) -> Stored | str:
        """The stored step, or why it failed. An exception might not unpickle in the driver, so none is raised."""
        self._fraction = 0.0
        torch.set_num_threads(step.threads)
        # A user's code that draws from a global generator must not depend on what this worker ran before.
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        try:
            with tempfile.TemporaryDirectory(prefix="feint-") as folder:
                self.folder = Path(folder)
                return self._store.put(step, step.run(self), self.folder)
        except Exception as error:
            traceback.print_exc()
            return brief(error)

    def report(self, fraction: float) -> None:
        self._fraction = fraction

    def fraction(self) -> float:
        """How far the running step has come. Asked from another thread."""
        return self._fraction

    def policy(self, ref: PolicyRef) -> Policy:
        key = f"{ref.digest} {ref.env and ref.env.model_dump_json(exclude_unset=True)}"
        if key not in self._policies:
            self._policies[key] = self._load(ref)
        self._policies.move_to_end(key)
        if len(self._policies) > _POLICIES_KEPT:
            self._policies.popitem(last=False)
        return self._policies[key]

    def _load(self, ref: PolicyRef) -> Policy:
        if isinstance(ref.source, Artifact):
            with tempfile.TemporaryDirectory(prefix="feint-") as folder:
                self._store.fetch(ref.source, Path(folder))
                return load_policy(folder)[0]
        try:
            policy, content = load_policy(ref.source, ref.env)
        except InputError as error:
            raise StepError(f"a worker could not load {error}") from error
        if content != ref.digest:
            raise StepError(f"{ref.source} is not what it was when the run began; run again once it stays the same")
        return policy
