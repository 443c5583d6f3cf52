"""The inputs of a file that are neither observation nor memory: switches, masks and noise."""

import re
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from feint.base.trees import Tree, leaves
from feint.simulators.masks import covers, is_mask_name
from feint.victims.files.program import Input, Program
from feint.victims.networks.masks import Coding, coding_of, is_added, shaken_up
from feint.victims.networks.network import Outputs

_OFF = r"episode_?starts?|dones?|resets?|is_first|is_training|(is_)?explor(e|ing)"
"""Each episode starts with a clear memory, so no input need ever ask for one."""
_ON = r"deterministic|greedy|seq_lens?|sequence_length"
"""A call is one greedy step."""


def switch_of(given: Input) -> int | None:
    """The value that such an input always has. RLlib gives the name `seq_lens` to half of an LSTM's state."""
    if re.fullmatch(_OFF, given.name.lower()):
        return 0
    return 1 if re.fullmatch(_ON, given.name.lower()) and given.zeros().numel() == 1 else None


def is_noise_name(name: str) -> bool:
    return re.search(r"(^|[\W_])(noises?|eps|epsilon|randn?|random|gumbel)($|[\W_\d])", name.lower()) is not None


def mask_inputs(program: Program, choices: Sequence[int], observations: Tree) -> dict[int, Coding]:
    """By place, the inputs that bar actions. One that stands alone is an observation."""
    masks: dict[int, Coding] = {}
    added = any(map(is_added, leaves(observations).values()))
    for index, given in enumerate(program.inputs if len(program.inputs) > 1 else ()):
        size = given.zeros().numel()
        if covers(size, choices):
            coding = coding_of(partial(_with_mask, program, index), size, choices, is_mask_name(given.name), added)
            masks |= {index: coding} if coding else {}
    return masks


def _with_mask(program: Program, index: int, trial: int, mask: Tensor) -> Outputs:
    generator = torch.Generator().manual_seed(trial)
    arrays = [_any_value(given, generator) for given in program.inputs]
    arrays[index] = mask.view_as(arrays[index]).to(arrays[index].dtype)
    return program.tried(arrays)


def _any_value(given: Input, generator: torch.Generator) -> Tensor:
    blank = given.zeros()
    if is_noise_name(given.name):
        return blank.fill_(0.5)
    switch = switch_of(given)
    return shaken_up(blank, generator) if switch is None else blank.fill_(switch)
