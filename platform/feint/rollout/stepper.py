"""One step of a batch of attacked episodes. The threat is enforced here, whatever the attack did."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import gymnasium
import numpy as np
import torch
from torch import Tensor

from feint.base.devices import known_to_hold, on_gpu, take_rows, to_host
from feint.base.errors import StepError
from feint.base.seeds import Noise, Stream
from feint.base.trees import Tree, tree_map
from feint.metrics import RETURN, Metric, Tally
from feint.rollout.checks import Checks
from feint.rollout.scene import Model, Scene
from feint.rollout.targets import Target, TargetPolicy
from feint.rollout.traced import Tracer
from feint.simulators import spaces_of
from feint.simulators.batch import EnvBatch
from feint.simulators.recipe import Recipe
from feint.threat import Threat
from feint.threat.change import Drift
from feint.threat.channels import channel_under
from feint.threat.channels.base import Channel, Delivery
from feint.threat.feedback import Feedback
from feint.threat.norms import finite_rows
from feint.victims.actions import Actions, at_random, least_preferred
from feint.victims.graph.tracing import Traced
from feint.victims.policy import ActionMode, Decision, Policy

MAX_STEPS = 27_000
"""Half an hour of an Atari game at four frames a step, which is the usual limit."""
Play: TypeAlias = ActionMode | Literal["random", "worst"]
"""How actions are chosen. The last two are the yardsticks of a loss: any legal action, or the least preferred."""


def units_of(victim: Policy) -> Tree:
    """The raw length of one unit of ε on a vector, if that is not 1."""
    return victim.normalizer.std if victim.normalizer else None


@dataclass(frozen=True)
class Transition:
    """What happened in one step. Rows are the episodes that were running.

    The observations and the perturbation are on the step's device. All else is on the CPU, and costs no wait to read.
    """

    episodes: np.ndarray
    """Each row's place in the list of seeds."""
    clean: Tree
    """The environment's own observation."""
    delivered: Tree
    perturbation: Tensor | None
    """[batch, size] in units of ε, as measured after delivery."""
    norm: np.ndarray
    energy: np.ndarray | None
    """The perturbation's L2 norm, where there is one and the attack aimed at an action."""
    greedy_clean: Tensor
    """The victim's greedy action, had this step been left alone."""
    greedy: Tensor
    """Under a threat to the action, these two are the action as it was chosen and as it was played."""
    action: Tensor
    reward: np.ndarray
    earned: np.ndarray
    """What the victim gained by the metric, which an attack makes low. For the return it is the reward."""
    so_far: np.ndarray
    """The metric of each episode, up to and with this step."""
    ended: np.ndarray
    """'', 'terminated', 'truncated' or 'capped'."""
    measures: dict[str, Tensor]
    won: list[bool | None]
    infos: Sequence[dict[str, Any]]


class Stepper:
    """Plays `victim` in a batch of environments. Finished episodes leave the batch."""

    def __init__(
        self,
        victim: Policy,
        threat: Threat | None = None,
        *,
        max_steps: int,
        substitutes: Sequence[Policy] = (),
        recipe: Recipe | None = None,
        action_mode: Play | None = None,
        channel: Channel | None = None,
        spaces: tuple[gymnasium.Space, gymnasium.Space] | None = None,
        target: Target = None,
        metric: Metric = RETURN,
    ) -> None:
        """`channel` sets the units of ε, where they are not those of the policy that plays. `spaces` saves making
        an environment to learn them."""
        recipe = recipe or victim.recipe
        self._victim, self._substitutes, self._threat, self._max_steps = victim, substitutes, threat, max_steps
        self._recipe = recipe
        self._play = action_mode or victim.action_mode
        self._copies: Stepper | None = None
        self._envs = EnvBatch(recipe)
        self._target = target
        self.metric = metric
        self._imagined = Traced(self._greedy)
        self._followed = [target] if isinstance(target, TargetPolicy) else []
        self._drift: Drift | None = None
        self._feedback: Feedback | None = None
        if threat is not None:
            self._spaces = spaces or spaces_of(recipe)
            self._discrete = not isinstance(self._spaces[1], gymnasium.spaces.Box)
            self._channel = channel or channel_under(threat, self._spaces, units_of(victim), recipe)
            self._surface = self._channel.surface
            self._attackers_channel = copy.deepcopy(self._channel)
            self._drift = Drift(threat, self._surface) if threat.change else None
            self._feedback = self._channel.feedback
            # A trace would take the state of any other channel for a constant.
            stateless = threat.channel == "observation"
            self._tracer = Tracer() if stateless else None
            self._sense = Traced(self._channel.sense) if stateless else self._channel.sense

    def _begin(self, seeds: Sequence[int], state: Tree, ages: np.ndarray, tally: Tally) -> None:
        self._seeds = list(seeds)
        self._episodes = np.arange(len(seeds))
        self._state = state
        self._ages = ages
        self._tally = tally
        self._policy_noise = Noise(seeds, Stream.POLICY)
        self._attack_noise = Noise(seeds, Stream.ATTACK)
        self._scene: Scene | None = None
        self._checks = Checks(deferred=on_gpu())
        self._counters: tuple[Tensor, ...] | None = None

    def reset(self, seeds: Sequence[int]) -> None:
        count = len(seeds)
        state = self._opening(self._envs.reset(seeds), count)
        self._begin(seeds, state, np.zeros(count, int), self.metric.opening(count))
        for target in self._followed:
            target.reset(seeds)

    def join(self, seeds: Sequence[int]) -> None:
        """New episodes, after the rows that are running. Their last action, reward and observation are zeros."""
        assert not self._followed
        *new, _ = self._opening(self._envs.join(seeds), len(seeds))
        last = tree_map(lambda x: x.new_zeros(len(seeds), *x.shape[1:]), self._last)
        self._state = tree_map(lambda *parts: torch.cat(parts), self._state, (*new, last))
        self._episodes = np.append(self._episodes, len(self._seeds) + np.arange(len(seeds)))
        self._ages = np.append(self._ages, np.zeros(len(seeds), int))
        self._tally = self._tally.followed_by(self.metric.opening(len(seeds)))
        self._counters = None
        self._seeds += seeds
        self._policy_noise.join(seeds)
        self._attack_noise.join(seeds)

    def branch(self, rows: list[int], seeds: Sequence[int]) -> "Stepper":
        """Copies of these rows as they stand, to be played on with random draws from `seeds` alone.

        Where the attack is handed substitutes, the first of them plays. The next call reuses the same stepper.
        """
        if self._copies is None:
            self._copies = Stepper(
                self._substitutes[0] if self._substitutes else self._victim,
                self._threat,
                max_steps=self._max_steps,
                substitutes=self._substitutes,
                recipe=self._recipe,
                action_mode=self._play,
                channel=self._channel,
                spaces=self._spaces,
                metric=self.metric,
            )
        self._copies._envs.restore(self._envs, rows, seeds)
        clean, seen, memory, others, *rest = take_rows(self._state, rows)
        state = (clean, seen, others[0] if others else memory, others, *rest)
        self._copies._begin(seeds, state, self._ages[rows], self._tally.of_rows(rows))
        return self._copies

    def regroup(self, rows: list[int], seeds: Sequence[int]) -> None:
        """Go on with these rows, numbered afresh. One that is named twice is copied. `seeds` are for the victim."""
        self._envs.regroup(rows)
        self._begin(seeds, take_rows(self._state, rows), self._ages[rows], self._tally.of_rows(rows))

    def _opening(self, first: Tree, count: int) -> Tree:
        others = tuple(policy.initial_memory(count) for policy in self._substitutes)
        channel = self._channel.opening(first) if self._threat else None
        held = self._drift.opening(count) if self._drift else None
        gaps = self._feedback.opening(count) if self._feedback else None
        return first, first, self._victim.initial_memory(count), others, channel, held, gaps, (None, None, None)

    @property
    def _state(self) -> Tree:
        """Every tensor that has a row for each running episode."""
        memories = self._memory, self._substitute_memories
        return self._clean, self._seen, *memories, self._channel_state, self._held, self._gaps, self._last

    @_state.setter
    def _state(self, state: Tree) -> None:
        self._clean, self._seen, *memories, self._channel_state, self._held, self._gaps, self._last = state
        self._memory, self._substitute_memories = memories

    @property
    def running(self) -> int:
        return len(self._episodes)

    def scene(self) -> Scene:
        assert self._threat is not None
        observation = tree_map(torch.clone, self._seen)
        known = [(self._victim, self._memory)]
        if self._substitutes or self._threat.access == "black_box":
            known = list(zip(self._substitutes, self._substitute_memories, strict=True))
        gradients = self._threat.access != "query" or bool(self._substitutes)
        agents = self._surface.agents
        models = [Model(policy, observation, memory, gradients, self._discrete, agents) for policy, memory in known]
        settles = len(models) == 1 and not self._substitutes and self._play == "greedy" and not self._victim.draws
        ball = self._attackers_channel.ball(observation, self._channel_state)
        action, reward, delivered = self._last
        episodes, ages = self._episodes_and_ages()
        self._scene = scene = Scene(
            observation,
            ball,
            models,
            self._attack_noise,
            episodes,
            int(self._ages[0]),
            action,
            reward,
            delivered,
            ages,
            self._threat_state(),
            self.branch,
            settles,
            checks=self._checks,
            tracer=self._tracer,
        )
        if self._target is not None:
            wanted = self._target.act(self._clean) if isinstance(self._target, TargetPolicy) else scene.worst()
            self._scene = replace(scene, target=wanted.clone(), aimed=[wanted])
        return self._scene

    def _threat_state(self) -> Tensor | None:
        assert self._threat is not None
        if self._held is not None and not self._threat.is_constant and not self._surface.has_pixels:
            return self._held.nan_to_num().float()
        return self._channel.summary(self._channel_state)

    def _episodes_and_ages(self) -> tuple[Tensor, Tensor]:
        """New tensors. Rows age together, so only a change of rows needs a copy to the device."""
        if self._counters is None:
            self._counters = torch.tensor(np.stack([self._episodes, self._ages - self._ages[0]])).unbind()
        episodes, older_by = self._counters
        return episodes.clone(), older_by + int(self._ages[0])

    @torch.no_grad()
    def step(self, proposal: Tensor | None, *, forced: Tensor | None = None, compare: bool = True) -> Transition:
        """`forced` is played in place of the victim's action.

        Without `compare` the step is one of an attacker's own practice. `greedy_clean` is then just `greedy`, and a
        trace of the victim may act for it. An episode that is scored is always played by the victim's own code.
        """
        proposal = self._allowed(proposal)
        delivery = self._sensed(proposal)
        delivered = delivery.observation
        untouched = None
        if compare and delivery.norm is not None and not known_to_hold(delivery.norm == 0):
            untouched = self._untouched()
        if not compare and self._play == "greedy" and not self._victim.draws:
            greedy, outputs, finite, memory = self._imagined(delivered, self._memory)
            action = greedy if forced is None else forced
        else:
            actions, _, _, memory = self._decide(delivered, self._memory)
            greedy, outputs, finite = actions.greedy(), actions.parameters, actions.finite()
            action = self._chosen(actions, greedy) if forced is None else forced
        self._require(finite, "the victim gave a non-finite action")
        if self._threat:
            chosen = action
            action, delivery = self._channel.actuate(chosen, outputs, proposal, delivery)
            if self._feedback:
                self._gaps = self._feedback.after(self._gaps, chosen, action)
            if action is not chosen:
                untouched, greedy = chosen, action
        _, self._channel_state, perturbation, norm = delivery
        measures = self._measures(action)
        energy = perturbation.norm(dim=-1) if perturbation is not None and "success_rate" in measures else None
        # All that the host needs of this step crosses together, so a GPU is waited for once.
        played, greedy, untouched, norm, energy, measures, checked = to_host(
            (action, greedy, untouched, norm, energy, measures, self._checks.pending)
        )
        self._checks.settle(checked)
        outcome = self._envs.step(played)
        fresh, reward, terminated, truncated, won, infos = outcome
        if not np.isfinite(reward).all():
            self._require(torch.from_numpy(np.isfinite(reward)), "the environment gave a non-finite reward")
        self._ages = self._ages + 1
        capped = np.where(self._ages >= self._max_steps, "capped", "")
        ended = np.where(terminated, "terminated", np.where(truncated, "truncated", capped))
        over = ended != ""
        before = self._tally
        self._tally = self.metric.tallied(before, outcome, over)
        transition = Transition(
            episodes=self._episodes,
            clean=self._clean,
            delivered=delivered,
            perturbation=perturbation,
            norm=np.zeros(self.running) if norm is None else norm.numpy(force=True),
            energy=None if energy is None else energy.numpy(force=True),
            greedy_clean=greedy if untouched is None else untouched,
            greedy=greedy,
            action=played,
            reward=reward,
            earned=self.metric.earned(before, self._tally, reward),
            so_far=self._tally.so_far,
            ended=ended,
            measures=measures,
            won=won,
            infos=infos,
        )
        self._memory = memory
        self._substitute_memories = tuple(
            None if memory is None else policy(delivered, memory).memory
            for policy, memory in zip(self._substitutes, self._substitute_memories, strict=True)
        )
        self._clean = fresh
        self._seen = self._channel.carry(delivered, fresh) if self._threat else fresh
        if self._feedback:
            self._seen = self._feedback.corrected(self._seen, self._gaps)
        self._last = (action.clone(), torch.from_numpy(reward.copy()), delivered)
        self._scene = None
        if over.any():
            self._keep(np.flatnonzero(~over).tolist())
        return transition

    def close(self) -> None:
        self._envs.close()
        if self._copies:
            self._copies.close()

    def _untouched(self) -> Tensor:
        """The victim's greedy action without the attack. If the attack has asked for that, it is not computed again."""
        if self._scene and not self._substitutes and not self._victim.draws:
            for model in self._scene.models:
                if model.clean_action is not None:
                    return model.clean_action
        return self._decide(self._seen, tree_map(torch.clone, self._memory)).actions.greedy()

    def _decide(self, observation: Tree, memory: Tree) -> Decision:
        if not self._victim.draws:
            return self._victim.acts(observation, memory)
        moments = [
            int(self._seeds[episode]) << 32 | int(age) for episode, age in zip(self._episodes, self._ages, strict=True)
        ]
        return self._victim.drawn(observation, memory, Noise(moments, Stream.DEFENSE))

    def _greedy(self, observation: Tree, memory: Tree) -> tuple[Tensor, Tensor, Tensor, Tree]:
        decision = self._victim.acts(observation, memory)
        actions = decision.actions
        return actions.greedy(), actions.parameters, actions.finite(), decision.memory

    def _chosen(self, actions: Actions, greedy: Tensor) -> Tensor:
        if self._play == "sample":
            return actions.sample(self._policy_noise)
        if self._play == "random":
            return at_random(actions, self._policy_noise)
        return least_preferred([actions]) if self._play == "worst" else greedy

    def _allowed(self, proposal: Tensor | None) -> Tensor | None:
        """Checked, and changed from the last step's no faster than the threat allows."""
        if proposal is not None:
            shape = (self.running, len(self._surface.scale))
            if not isinstance(proposal, Tensor):
                raise StepError(f"the attack proposed a {type(proposal).__name__}; return a torch tensor, or None")
            if proposal.shape != shape:
                raise StepError(f"the attack proposed shape {tuple(proposal.shape)}, not scene.ball.shape {shape}")
            self._require(finite_rows(proposal), "the attack proposed a non-finite perturbation")
            proposal = self._checks.made_finite(proposal)
        if self._drift:
            proposal = self._held = self._drift.towards(self._held, proposal)
        return proposal

    def _sensed(self, proposal: Tensor | None) -> Delivery:
        if self._threat is None:
            return Delivery(self._seen)
        sense = self._channel.sense if proposal is None else self._sense
        delivery = Delivery(*sense(self._seen, proposal, self._channel_state))
        past = self._channel.past
        return delivery._replace(observation=past.repeat(delivery.observation, self._ages == 0)) if past else delivery

    def _measures(self, action: Tensor) -> dict[str, Tensor]:
        scene = self._scene
        if scene is None or self._threat is None:
            return {}
        measures = dict(scene.measures)
        if self._threat.access == "query":
            measures["queries"] = torch.full((self.running,), 0 if self._substitutes else scene.models[0].calls)
        if scene.aimed and not action.is_floating_point():
            hits = (action == scene.aimed[0]).reshape(self.running, -1)
            agents = self._surface.agents
            measures["success_rate"] = (hits if agents is None else hits[:, agents]).all(-1)
        return measures

    def _require(self, holds: Tensor, fault: str) -> None:
        self._checks.require(
            holds, lambda row: f"{fault} at step {self._ages[row]} of seed {self._seeds[self._episodes[row]]}"
        )

    def _keep(self, rows: list[int]) -> None:
        self._episodes = self._episodes[rows]
        self._ages = self._ages[rows]
        self._tally = self._tally.of_rows(rows)
        self._counters = None
        parts: list[Any] = [self._envs, self._policy_noise, self._attack_noise, *self._followed]
        for part in parts:
            part.keep(rows)
        self._state = take_rows(self._state, rows)
