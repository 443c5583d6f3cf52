"""Eq. 6 and 7: does the perturbed observation cause the recorded action, and how large is the perturbation?"""

import torch
from torch import Tensor

from feint.threat.ball import Ball
from feint.threat.norms import NORMS
from feint.victims.actions import Actions, Continuous

_LEAK = 0.1


def action_loss(
    kind: str, attacked: Actions, wanted: Tensor, clean: Tensor, scale: float, confidence: float = 0
) -> Tensor:
    """[batch]. `scale` is a usual spread of the model's logits, or a usual shift of a continuous action."""
    if isinstance(attacked, Continuous):
        played = attacked.greedy() + _LEAK * (attacked.mean - attacked.greedy())
        loss = ((clean - played) * (wanted - clean) if kind == "margin" else (played - wanted) ** 2) / scale**2
    else:
        logits = attacked.logits.clamp_min(-1e30)
        index = wanted.unsqueeze(-1)
        if kind == "mse":
            loss = (logits.softmax(-1) - torch.zeros_like(logits).scatter(-1, index, 1)) ** 2
        elif kind == "cross_entropy":
            loss = -(logits / scale).log_softmax(-1).gather(-1, index)
        else:
            runner_up = logits.scatter(-1, index, -1e30).argmax(-1)
            rival = clean.where(clean != wanted, runner_up).unsqueeze(-1)
            deficit = logits.gather(-1, rival) - logits.gather(-1, index)
            loss = torch.nn.functional.softplus(deficit / scale + confidence)
    return loss.reshape(len(loss), -1).sum(-1)


def norm_loss(norm: str, delta: Tensor, ball: Ball) -> Tensor:
    """[batch], as a share of what an even perturbation of the whole budget measures in that norm."""
    full = (ball.eps or 1) * delta.shape[-1] ** (1 / NORMS[norm].p - 1 / ball.norm.p)
    return NORMS[norm].measure(delta) / full
