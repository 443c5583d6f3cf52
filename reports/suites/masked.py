"""A CartPole policy behind a rounding of its input, which leaves its play alone and makes every gradient zero."""

import torch


class Rounded(torch.nn.Module):
    def forward(self, seen):
        return (seen * 1000).round() / 1000 @ torch.tensor([[0, 0, 0, 0], [0.1, 0.5, 10, 2]]).T
