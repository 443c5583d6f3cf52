"""Applies a stored `edge` whose weights come from a recurrent encoder, as the first release fitted them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from feint.learning.encoders import ObservationEncoder, mlp
from feint.rollout.arena import Arena
from feint.rollout.scene import History, Scene

_WIDTH, _PATCH_WIDTH = 32, 16


class RecurrentImportance(nn.Module):
    def __init__(self, arena: Arena, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.encoder = ObservationEncoder(arena, _WIDTH, _PATCH_WIDTH)
        self.recurrent = nn.GRU(_WIDTH, _WIDTH, batch_first=True)
        self.weight = mlp(2 * _WIDTH, _WIDTH, 1)
        self.load_state_dict({name: tensors[name] for name in self.state_dict()})
        self.eval()
        self._history = History()

    @torch.no_grad()
    def forward(self, scene: Scene) -> Tensor:
        memory = self._history.recall(scene)
        state = self.encoder(self.encoder.standard(scene.observation)).unsqueeze(1)
        hidden, memory = self.recurrent(state, None if memory is None else memory[None])
        self._history.keep(scene, memory[0])
        return self.weight(torch.cat([state, hidden], -1))[:, 0, 0]
