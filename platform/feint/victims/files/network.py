"""A file's function of several tensors as a network: what goes into each input."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial

import torch
from gymnasium import spaces
from torch import Tensor

from feint.base.errors import InputError, brief
from feint.base.trees import Tree, leaves
from feint.simulators import spaces_of
from feint.simulators.masks import choices_in, is_mask_name
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import MASK
from feint.victims.files.feeds import feeds_of, squeezed
from feint.victims.files.program import Input, Program
from feint.victims.files.side_inputs import is_noise_name, mask_inputs, switch_of
from feint.victims.graph.dependence import DRAW
from feint.victims.inspection import misfit
from feint.victims.networks.masks import FLAGS, Coding, chosen_by
from feint.victims.networks.network import Findings, Network, Outputs, each_row, is_behind, rows_in, shapes_of, sliced
from feint.victims.networks.sampler import Sampler, has_greedy_twin, sampler_of

_DIRECTIONS = r"in(put)?s?|out(put)?s?|next|new|prev(ious)?|old|initial|final|updated"
_SAMPLED_ROWS = 4
_NO_NOISE = r"act|prev|last|state|hidden|memory|goal|target|command|ref|offset|base"
"""Names of what may be added to an action for another reason."""
GREEDY = "so it acts greedily unless you give `action_mode: sample`"


class ProgramNetwork(Network):
    """Its state is a tensor for each input that an output feeds at the next step."""

    def __init__(self, program: Program, observations: Tree, recipe: Recipe, stated: Sequence[str]) -> None:
        super().__init__()
        self.program = program
        inputs = program.inputs
        space = spaces_of(recipe)[1]
        masks = mask_inputs(program, choices_in(space).tolist(), observations)
        self._feeds = feeds_of(inputs, leaves(observations), recipe, masks)
        self._copies = max(feed.copies for feed in self._feeds.values())
        self._memory: list[int] = []
        self._fixed = {index: given.zeros() for index, given in enumerate(inputs) if index not in self._feeds}
        """The inputs that have one value throughout."""
        switches = {index: switch for index in self._fixed if (switch := switch_of(inputs[index])) is not None}
        unfed = {index: coding.legal for index, coding in masks.items() if index in self._fixed}
        for index, value in (switches | unfed).items():
            self._fixed[index].fill_(value)
        outputs, sources = self._first_call(observations, recipe)
        unknown = {inputs[index].name: index for index in self._fixed if index not in switches | unfed}
        idle = _idle(unknown, sources)
        candidates = {name: index for name, index in unknown.items() if name not in idle}
        noise = self._find_noise(candidates, outputs, observations, space, stated)
        handed_back = [name for name, found in sources.items() if found & idle]
        memory = [index for name, index in unknown.items() if name not in idle.union(noise)]
        self._remember(memory, {name: value for name, value in outputs.items() if name not in handed_back}, stated)
        self.findings = Findings(
            fed_back=[*handed_back, *self.next_memory],
            constant=[name for name, found in sources.items() if not found],
            drawn=[name for name, found in sources.items() if DRAW in found],
            steady=[name for name, found in sources.items() if DRAW not in found],
            sampled=[name for name, found in sources.items() if found & noise.keys()],
            sampler=next(filter(None, noise.values()), None),
            masks=self._masks_among(leaves(observations), masks),
            unfed_masks=[inputs[index].name for index in unfed],
        )
        read = set().union(*sources.values())
        self.reads_the_mask = any(feed.path == MASK and inputs[at].name in read for at, feed in self._feeds.items())
        """Whether an output depends on the leaf that the wrapper `action_mask` adds."""
        self.notices += tuple(self._describe(list(noise), list(leaves(observations))))

    def _first_call(self, observations: Tree, recipe: Recipe) -> tuple[Outputs, dict[str, set[str]]]:
        """The file's own outputs, and the sources of each. A lone output of a lone input needs none."""
        arrays = self.arrays(sliced(observations, slice(1)), [])
        try:
            outputs = {name: value for name, value in self.program.tried(arrays).items() if not is_behind(name)}
        except Exception as error:
            taken = ", ".join(map(str, self.program.inputs))
            raise misfit(recipe, f"on the inputs {taken} it raised {brief(error)}") from error
        return outputs, self.program.sources(arrays) if len(arrays) + len(outputs) > 2 else {}

    def _describe(self, noise: Sequence[str], paths: Sequence[str]) -> Iterator[str]:
        if unread := [path for path in paths if all(feed.path != path for feed in self._feeds.values())]:
            yield f"no input takes these parts of the observation: {', '.join(unread)}"
        for path in self.findings.masks:
            yield f"it reads {path} as a mask of actions, which is never attacked"
        for name in self.findings.unfed_masks:
            yield f"its input {name} is a mask, and the environment gives none, so every action is legal"
        for name in noise:
            yield f"its action is sampled with {name}, which is held still, {GREEDY}"
        if self._memory:
            names = (self.program.inputs[index].name for index in self._memory)
            pairs = (f"{name} from {output}" for name, output in zip(names, self.next_memory, strict=True))
            yield f"its memory starts each episode at zero, and is fed back: {', '.join(pairs)}"

    def _masks_among(self, found: dict[str, Tensor], masks: dict[int, Coding]) -> dict[str, Coding]:
        """By path, the leaves that go to a mask input and really hold a mask."""
        codings = {}
        for index in sorted(masks.keys() & self._feeds.keys()):
            feed = self._feeds[index]
            coding = FLAGS if feed.coding else masks[index]
            named = is_mask_name(self.program.inputs[index].name) or is_mask_name(feed.path)
            if coding.is_in(found[feed.path]) and (named or coding.leaves_a_choice(found[feed.path])):
                codings[feed.path] = coding
        return codings

    def _find_noise(
        self,
        candidates: dict[str, int],
        outputs: Outputs,
        observations: Tree,
        space: spaces.Space,
        stated: Sequence[str],
    ) -> dict[str, Sampler | None]:
        """The inputs that are noise, each with its sampler if that is known. They are held at their greedy values."""
        noise: dict[str, Sampler | None] = {}
        for name, index in candidates.items():
            blank = self._fixed[index]
            if not blank.is_floating_point() or _has_namesake(name, outputs):
                continue
            if is_noise_name(name):
                noise[name] = None
            if not isinstance(space, spaces.Box):
                if name in noise:
                    self._hold_even(index, observations, choices_in(space).tolist())
            elif blank.numel() in (1, space.low.size):
                run = partial(self._with_value, index, sliced(observations, slice(-_SAMPLED_ROWS, None)))
                may_be_noise = "memory" not in stated and not re.search(_NO_NOISE, name.lower())
                # Another kind of input may not bear such values.
                with suppress(Exception):
                    sampler = sampler_of(run, space.low.size)
                    if sampler or (may_be_noise and has_greedy_twin(run, space.low.size)):
                        noise[name] = sampler
        return noise

    def _with_value(self, index: int, observations: Tree, value: float) -> list[Outputs]:
        found = []
        for row in each_row(observations):
            arrays = self.arrays(row, [])
            arrays[index] = torch.full_like(arrays[index], value)
            found.append(self._of_one_row(self.program.tried(arrays)))
        return found

    def _hold_even(self, index: int, observations: Tree, choices: list[int]) -> None:
        """Noise that is the same for every action must leave the greedy one, as it does in the Gumbel trick."""
        self._fixed[index].fill_(0.5)
        low, high = (self._with_value(index, observations, value) for value in (0.01, 0.99))
        sources = self.program.sources(self.arrays(sliced(observations, slice(1)), []))
        for name in filter(sources.get, low[0]):
            pairs = [[chosen_by(outputs[name], choices) for outputs in pair] for pair in zip(low, high, strict=True)]
            if all(one is not None and other is not None and torch.equal(one, other) for one, other in pairs):
                return
        raise InputError(
            f"its input {self.program.inputs[index]} chooses among its actions, and no output gives the greedy one; "
            "export its scores or its greedy action as well"
        )

    def _remember(self, places: list[int], outputs: Outputs, stated: Sequence[str]) -> None:
        inputs = [self.program.inputs[index] for index in places]
        for given in inputs:
            if "action" in given.name.lower() and is_mask_name(given.name):
                raise InputError(
                    f"its input {given} is no mask of this environment's actions; give the `env` that it was trained "
                    "in. Its actions must be all discrete or all continuous"
                )
        self.next_memory = _paired(inputs, outputs, stated)
        if self._copies > 1 and inputs:
            raise InputError(f"it has a memory and a fixed batch of {self._copies}; export it with a batch of one")
        self._memory = places
        self.initial = [self._fixed.pop(index) for index in places]

    def arrays(self, observation: Tree, state: Sequence[Tensor]) -> list[Tensor]:
        found = leaves(observation)
        inputs = self.program.inputs
        arrays = {index: feed(found[feed.path], inputs[index].dtype) for index, feed in self._feeds.items()}
        arrays |= dict(zip(self._memory, state, strict=True))
        # Copies, since a program may change its inputs.
        arrays |= {index: array.clone() for index, array in self._fixed.items()}
        return [arrays[index] for index in range(len(inputs))]

    def forward(self, observation: Tree, state: Sequence[Tensor]) -> tuple[Outputs, list[Tensor]]:
        if self._copies > 1 and rows_in(observation) > 1:
            raise ValueError("a fixed batch holds one observation")
        outputs = self.program(self.arrays(observation, state))
        memory = [outputs[name].reshape(held.shape) for name, held in zip(self.next_memory, state, strict=True)]
        return self._of_one_row({name: x for name, x in outputs.items() if name not in self.findings.fed_back}), memory

    def _of_one_row(self, outputs: Outputs) -> Outputs:
        if self._copies == 1:
            return outputs
        return {name: x[:1] if x.shape[:1] == (self._copies,) else x for name, x in outputs.items()}


def _idle(names: Collection[str], sources: dict[str, set[str]]) -> set[str]:
    """The inputs that are at most handed back, as the state of a network that has none."""
    idle = {name for name in names if all(found == {name} for found in sources.values() if name in found)}
    # A network may act on its state alone.
    return set() if all(found <= idle for found in sources.values()) else idle


def _paired(memory: Sequence[Input], outputs: Outputs, stated: Sequence[str]) -> list[str]:
    """For each of these inputs, the output that holds its next value: by name, or else by order."""
    free = list(outputs)
    if "memory" in stated and len(stated) == len(outputs):
        free = [name for name, role in zip(outputs, stated, strict=True) if role == "memory"]

    def fitting(given: Input) -> list[str]:
        return [name for name in free if squeezed(outputs[name].shape) == squeezed(given.zeros().shape)]

    pairs: dict[int, str] = {}
    for index, given in enumerate(memory):
        same = [name for name in fitting(given) if _stem(name) == _stem(given.name)]
        if len(same) == 1:
            pairs[index] = free.pop(free.index(same[0]))
    for index, given in enumerate(memory):
        if index in pairs:
            continue
        waiting = [other for at, other in enumerate(memory) if at not in pairs and fitting(other) == fitting(given)]
        if len(fitting(given)) < len(waiting):
            raise InputError(
                f"its input {given} is no part of the observation, and no output ({shapes_of(outputs)}) gives its "
                "next value; give the `env` that it was trained in, or export it without that input, or call it "
                "`noise` if that is what it is"
            )
        if len(fitting(given)) > len(waiting):
            raise InputError(
                f"several outputs ({shapes_of(outputs)}) could be the next value of its input {given}; give `output` "
                "(--output) with a role for each in order, such as action,memory"
            )
        pairs[index] = free.pop(free.index(fitting(given)[0]))
    return [pairs[index] for index in range(len(memory))]


def _has_namesake(name: str, outputs: Outputs) -> bool:
    return bool(_stem(name)) and any(_stem(output) == _stem(name) for output in outputs)


def _stem(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z]+|\d+", name.lower()) if not re.fullmatch(_DIRECTIONS, word)]
