"""What Isaac Lab's and mjlab's tasks offer beyond rsl_rl's protocol, through their managers."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor

_first_states: WeakKeyDictionary[Any, dict[str, Tensor]] = WeakKeyDictionary()


def task_of(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def resets_chosen_rows(env: Any) -> bool:
    """Any other wrapper than their own might keep state that such a reset would miss."""
    return type(env).__name__ == "RslRlVecEnvWrapper" and "env_ids" in inspect.signature(task_of(env).reset).parameters


@contextmanager
def frozen_curriculum(env: Any) -> Iterator[None]:
    """It would make each batch's task depend on how the earlier ones went."""
    manager = getattr(task_of(env), "curriculum_manager", None)
    if manager is None:
        yield
        return
    manager.compute = lambda env_ids=None: None
    try:
        yield
    finally:
        del manager.compute


def restore_reward_terms(env: Any) -> None:
    """To what they held at the first call. Some, such as mjlab's height of a foot's swing, outlast a reset."""
    manager: Any = getattr(task_of(env), "reward_manager", None)
    if not hasattr(manager, "get_term_cfg"):
        return
    for name in manager.active_terms:
        term = manager.get_term_cfg(name).func
        if term not in _first_states:
            _first_states[term] = {key: x.clone() for key, x in vars(term).items() if isinstance(x, Tensor)}
        for key, first in _first_states[term].items():
            # A constant may be expanded, and then cannot be written to.
            if not getattr(term, key).equal(first):
                getattr(term, key).copy_(first)
