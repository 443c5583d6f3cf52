"""Mnih et al.'s network before any training, with Xavier's weights and no biases."""

import torch
from torch import nn


class Untrained(nn.Sequential):
    def __init__(self):
        torch.manual_seed(0)
        sizes = ((4, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1))
        trunk = [layer for size in sizes for layer in (nn.Conv2d(*size, bias=False), nn.ReLU())]
        super().__init__(*trunk, nn.Flatten(), nn.Linear(3136, 512, False), nn.ReLU(), nn.Linear(512, 6, False))
        for weight in self.parameters():
            nn.init.xavier_uniform_(weight)

    def forward(self, frames):
        return super().forward(frames / 255)
