"""Steps torch's recurrent layers with a memory that has a row for each episode."""

from torch import Tensor, nn

from feint.base.trees import Tree, tree_map


def recur(layer: nn.RNNBase, features: Tensor, state: Tree) -> tuple[Tensor, Tree]:
    """`state` is [batch, layers, width], or two such for an LSTM. torch wants the batch second."""
    output, state = layer(features.unsqueeze(0), tree_map(lambda x: x.transpose(0, 1).contiguous(), state))
    return output[0], tree_map(lambda x: x.transpose(0, 1), state)
