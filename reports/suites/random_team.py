"""A team that draws among its legal actions, with `--action-mode sample`."""

import numpy as np


def team():
    return lambda seen: np.zeros(seen["action_mask"].shape)
