"""One step of a batch of attacked episodes. The threat is enforced here, whatever the attack did."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import gymnasium
import numpy as np
import torch
from torch import Tensor

from feint.base.devices import Rows, can_be_read, known_to_hold, on_gpu, row_index, take_rows
from feint.base.errors import StepError
from feint.base.seeds import Noise, Stream
from feint.base.trees import Tree, tree_map
from feint.metrics import RETURN, Metric, Tally
from feint.rollout.checks import Checks, Crossing
from feint.rollout.match import Match, Position
from feint.rollout.scene import Model, Scene
from feint.rollout.targets import Target, TargetPolicy
from feint.rollout.traced import Tracer
from feint.simulators import spaces_of
from feint.simulators.batch import open_simulator
from feint.simulators.infos import Infos
from feint.simulators.protocol import Outcome, Simulator
from feint.simulators.recipe import Recipe
from feint.simulators.twins import open_twin
from feint.threat import Threat
from feint.threat.channels import open_channel
from feint.threat.channels.base import Delivery, OpenChannel, Site
from feint.threat.enforcer import Enforcer
from feint.threat.norms import finite_rows
from feint.victims.actions import Actions, at_random, least_preferred
from feint.victims.graph.tracing import Traced
from feint.victims.policy import ActionMode, Decision, Policy

MAX_STEPS = 27_000
"""Half an hour of an Atari game at four frames a step, which is the usual limit."""
Play: TypeAlias = ActionMode | Literal["random", "worst"]
"""How actions are chosen. The last two are the yardsticks of a loss: any legal action, or the least preferred."""
_ENDINGS = np.array(["", "capped", "truncated", "terminated"])
"""Where several hold, the later one counts."""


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
    places: Tensor
    """The same on the step's device."""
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
    over: np.ndarray
    """Whether this was the episode's last step."""
    ended: np.ndarray
    """How: '', 'terminated', 'truncated' or 'capped'."""
    measures: dict[str, Tensor]
    won: np.ndarray
    """As in an `Outcome`."""
    infos: Infos
    other_metrics: Mapping[str, Tally]
    proposal: Tensor | None
    """As the attack made it."""

    def ending(self, row: int) -> dict[str, Any]:
        """What an episode keeps of its last step. It has no key for what the environment does not say."""
        found = {
            "ended": str(self.ended[row]),
            "won": None if math.isnan(self.won[row]) else bool(self.won[row]),
            "fell": self.infos.fell(row),
            "other_metrics": {label: float(own.so_far[row]) for label, own in self.other_metrics.items()} or None,
        }
        return {key: value for key, value in found.items() if value is not None}


class State(NamedTuple):
    """Every tensor that has a row for each running episode."""

    clean: Tree
    """The environment's own observation."""
    seen: Tree
    """What the victim would see if this step were left alone."""
    memory: Tree
    substitute_memories: tuple[Tree, ...]
    threat: Tree
    """The enforcer's."""
    ages: Tensor
    places: Tensor
    """These two are the stepper's own counts again, which the device then need not be sent."""
    last: tuple[Tensor | None, Tensor | None, Tree] = (None, None, None)
    """The action, the reward and the delivered observation of the step before."""
    game: Position | None = None


@dataclass(eq=False, repr=False)
class Stepper:
    """Plays `victim` in a simulator. Finished episodes leave the batch."""

    victim: Policy
    threat: Threat | None = None
    _: KW_ONLY
    max_steps: int
    substitutes: Sequence[Policy] = ()
    recipe: Recipe | None = None
    action_mode: Play | None = None
    channel: OpenChannel | None = None
    """It sets the units of ε, where they are not those of the policy that plays."""
    spaces: tuple[gymnasium.Space, gymnasium.Space] | None = None
    """They save making an environment to learn them."""
    target: Target = None
    metric: Metric = RETURN
    simulator: Callable[[Recipe], Simulator] = open_simulator
    time_limits: Callable[[np.ndarray], np.ndarray] | None = None
    """Of some `episodes`, where each has its own. None may pass `max_steps`."""

    def __post_init__(self) -> None:
        self.recipe = self.recipe or self.victim.recipe
        self.action_mode = self.action_mode or self.victim.action_mode
        self._followed = [self.target] if isinstance(self.target, TargetPolicy) else []
        self._simulator = self.simulator(self.recipe)
        self._match = Match(self._simulator, self.recipe, self.victim) if self.recipe.opponents else None
        self._copies: Stepper | None = None
        self._traced_victim = Traced(self._greedy)
        self._enforcer: Enforcer | None = None
        self._faced: dict[Threat, tuple[OpenChannel, Enforcer, Tracer | None, Traced | None]] = {}
        if self.threat is not None:
            self.face(self.threat, self.channel)

    def face(self, threat: Threat, channel: OpenChannel | None = None) -> None:
        """The running episodes go on under this threat. It may differ from the last only in the size of its errors."""
        if threat not in self._faced:
            assert self.recipe
            self.spaces = self.spaces or spaces_of(self.recipe)
            site = Site(self.recipe, *self.spaces, units_of(self.victim), max_steps=self.max_steps)
            channel = channel or open_channel(threat, site)
            self._discrete = not isinstance(site.actions, gymnasium.spaces.Box)
            # A trace would take the state of any other channel for a constant.
            tracer = Tracer() if threat.traits.differentiable else None
            self._faced[threat] = channel, Enforcer(channel), tracer, Traced(channel.sense) if tracer else None
        self.threat = threat
        self.channel, self._enforcer, self._tracer, self._traced_sense = self._faced[threat]

    @property
    def running(self) -> int:
        return len(self._episodes)

    def reset(self, seeds: Sequence[int]) -> None:
        self._simulator.keep([])
        self._begin(seeds, self._opening(seeds, 0), np.zeros(len(seeds), int), self.metric.begun(len(seeds)))
        for target in self._followed:
            target.reset(seeds)

    def _begin(self, seeds: Sequence[int], state: State, ages: np.ndarray, tally: Tally) -> None:
        self._seeds = list(seeds)
        self._episodes = np.arange(len(seeds))
        self._state = state._replace(places=torch.arange(len(seeds)))
        self._ages = ages
        self._tally = tally
        self._policy_noise = Noise(seeds, Stream.POLICY)
        self._attack_noise = Noise(seeds, Stream.ATTACK)
        self._scene: Scene | None = None
        self._checks = Checks(deferred=on_gpu())

    def join(self, seeds: Sequence[int]) -> None:
        """New episodes, after the rows that are running. Their last action, reward and observation are zeros."""
        assert not self._followed
        last = tree_map(lambda x: x.new_zeros(len(seeds), *x.shape[1:]), self._state.last)
        places = len(self._seeds) + torch.arange(len(seeds))
        new = self._opening(seeds, self.running)._replace(last=last, places=places)
        self._state = tree_map(lambda *parts: torch.cat(parts), self._state, new)
        self._episodes = np.append(self._episodes, len(self._seeds) + np.arange(len(seeds)))
        self._ages = np.append(self._ages, np.zeros(len(seeds), int))
        self._tally = self._tally.followed_by(self.metric.begun(len(seeds)))
        self._seeds += seeds
        self._policy_noise.join(seeds)
        self._attack_noise.join(seeds)

    def branch(self, rows: Rows, seeds: Sequence[int]) -> "Stepper":
        """Copies of these rows as they stand, to be played on with random draws from `seeds` alone.

        Where the attack is handed substitutes, the first of them plays. The next call reuses the same stepper.
        """
        if self._copies is None:
            player = self.substitutes[0] if self.substitutes else self.victim
            is_real = self.threat and self.threat.traits.changes_environments
            simulator = open_simulator if is_real else partial(open_twin, copied=True)
            self._copies = replace(self, victim=player, target=None, simulator=simulator)
        self._copies._simulator.restore(self._simulator, rows, seeds)
        state: State = take_rows(self._state, rows)
        if self.substitutes:
            state = state._replace(memory=state.substitute_memories[0])
        self._copies._begin(seeds, state, self._ages[rows], self._tally.of_rows(rows))
        return self._copies

    def regroup(self, rows: Rows, seeds: Sequence[int]) -> None:
        """Go on with these rows, numbered afresh. One that is named twice is copied. `seeds` are for the victim."""
        self._simulator.keep(rows)
        self._begin(seeds, take_rows(self._state, rows), self._ages[rows], self._tally.of_rows(rows))

    def fork(self, rows: np.ndarray, seeds: Sequence[int]) -> None:
        """Go on with these rows, which keep their `episodes`. One that is named again is a copy, in which the
        environment, the victim and the attack draw from the next of `seeds` from now on."""
        assert not self._followed
        for part in (self._simulator, self._policy_noise, self._attack_noise):
            part.fork(rows, seeds)
        self._take(rows)
        self._scene = None

    def feed(self, numbers: np.ndarray) -> None:
        """As `Simulator.feed`, for the next reset or step. An episode's steps can be fed only if its reset was."""
        self._simulator.feed(numbers)

    def scene(self) -> Scene:
        enforcer, state = self._enforcer, self._state
        assert enforcer
        observation = tree_map(torch.clone, state.seen)
        models = self._models(enforcer, observation)
        settles = len(models) == 1 and not self.substitutes and self._is_greedy
        self._scene = scene = Scene(
            observation,
            enforcer.ball(observation, state.threat),
            models,
            self._attack_noise,
            state.places.clone(),
            int(self._ages[0]),
            *state.last,
            state.ages.clone(),
            enforcer.summary(state.threat),
            self.branch,
            settles,
            checks=self._checks,
            tracer=self._tracer,
        )
        if self.target is not None:
            wanted = self.target.act(state.clean) if isinstance(self.target, TargetPolicy) else scene.worst()
            self._scene = replace(scene, target=wanted.clone(), aimed=[wanted])
        if state.game and enforcer.channel.opposing:
            view = tree_map(torch.clone, state.game.view)
            self._scene = replace(self._scene, view=view, only_plays=not enforcer.threat.traits.senses)
        return self._scene

    @torch.no_grad()
    def step(self, proposal: Tensor | None, *, forced: Tensor | None = None, scored: bool = True) -> Transition:
        """`forced` is played in place of the victim's action.

        Unless `scored`, the step is one of an attacker's own practice. `greedy_clean` is then just `greedy`, and
        traces may stand for the victim and the channel. What a scored step plays comes from their own code alone.
        """
        enforcer, state, proposed = self._enforcer, self._state, proposal
        delivery = Delivery(state.seen)
        if enforcer:
            proposal = self._checked(proposal, enforcer)
            if firsts := enforcer.set_physics(self._simulator, proposal, self._ages):
                state = self._state = self._begun_with(firsts, enforcer)
            proposal, threat_state = enforcer.held(proposal, state.threat)
            trace = None if scored or proposal is None else self._traced_sense
            delivery = enforcer.sense(state.seen, proposal, threat_state, self._ages, trace)
        untouched = None
        if scored and delivery.norm is not None and not known_to_hold(delivery.norm == 0):
            untouched = self._untouched()
        chosen, greedy, outputs, memory = self._acted(delivery.observation, forced, scored)
        action = chosen
        if enforcer:
            actuated, delivery = enforcer.channel.actuate(chosen, outputs, proposal, delivery)
            if forced is None and actuated is not chosen:
                untouched = chosen if untouched is None else untouched
                greedy = action = actuated
        measures = self._measures(action)
        perturbation = delivery.perturbation
        energy = perturbation.norm(dim=-1) if perturbation is not None and "success_rate" in measures else None
        if enforcer:
            enforcer.channel.before_step(self._simulator, delivery)
        replied = self._replied(perturbation) if self._match else None
        crossing = Crossing((action, greedy, untouched, delivery.norm, energy, measures), self._checks)
        outcome = self._simulator.step(action, crossing)
        played, greedy, untouched, norm, energy, measures = crossing.arrived
        if not np.isfinite(outcome.reward).all():
            self._require(torch.from_numpy(np.isfinite(outcome.reward)), "the environment gave a non-finite reward")
        self._ages = self._ages + 1
        over, ended = self._endings(outcome)
        before = self._tally
        self._tally = self.metric.after(before, outcome, over)
        transition = Transition(
            episodes=self._episodes,
            places=state.places,
            clean=state.clean,
            delivered=delivery.observation,
            perturbation=perturbation,
            norm=np.zeros(self.running) if norm is None else norm.numpy(force=True),
            energy=None if energy is None else energy.numpy(force=True),
            greedy_clean=greedy if untouched is None else untouched,
            greedy=greedy,
            action=played,
            reward=outcome.reward,
            earned=self.metric.earned(before, self._tally, outcome.reward),
            so_far=self._tally.so_far,
            over=over,
            ended=ended,
            measures=measures,
            won=outcome.won,
            infos=outcome.infos,
            other_metrics=self._tally.others,
            proposal=proposed,
        )
        seen, following = outcome.observation, None
        if enforcer:
            seen, following = enforcer.following(seen, delivery, chosen, action, threat_state)
        last = (action.clone(), torch.from_numpy(outcome.reward.copy()), delivery.observation)
        others = self._substitutes_after(delivery.observation)
        self._state = State(outcome.observation, seen, memory, others, following, state.ages + 1, state.places, last)
        if self._match and state.game and replied:
            memory, others = state.game.turn.kept((state.memory, state.substitute_memories), (memory, others))
            game = self._match.position(range(self.running), *replied)
            self._state = self._state._replace(memory=memory, substitute_memories=others, game=game)
        self._scene = None
        if over.any():
            self._keep(np.flatnonzero(~over))
        return transition

    def close(self) -> None:
        self._simulator.close()
        if self._copies:
            self._copies.close()

    def _opening(self, seeds: Sequence[int], first_row: int) -> State:
        first = self._simulator.join(seeds)
        rows = range(first_row, first_row + len(seeds))
        others = tuple(policy.initial_memory(len(seeds)) for policy in self.substitutes)
        threat_state = self._enforcer.at_reset(self._simulator, rows, first) if self._enforcer else None
        memory = self.victim.initial_memory(len(seeds))
        ages = torch.zeros(len(seeds), dtype=torch.long)
        game = self._match.opening(rows) if self._match else None
        return State(first, first, memory, others, threat_state, ages, torch.arange(len(seeds)), game=game)

    def _replied(self, perturbation: Tensor | None) -> tuple[Tensor, Tree]:
        assert self._match and self._state.game
        own = self.channel and self.channel.opposing
        proposal = perturbation[:, own] / self.threat.eps if own and self.threat and perturbation is not None else None
        return self._match.reply(self._state.game.view, proposal, self._seeds_of_the_step)

    def _begun_with(self, firsts: dict[int, Tree], enforcer: Enforcer) -> State:
        """With other first observations in these rows."""
        state, rows = self._state, row_index(list(firsts))
        first = tree_map(lambda *parts: torch.cat(parts), *firsts.values())
        old, new = (state.clean, state.seen, state.threat), (first, first, enforcer.opening(first))
        clean, seen, threat = tree_map(lambda whole, part: whole.index_copy(0, rows, part.to(whole.dtype)), old, new)
        return state._replace(clean=clean, seen=seen, threat=threat)

    def _keep(self, rows: np.ndarray) -> None:
        parts: list[Any] = [self._simulator, self._policy_noise, self._attack_noise, *self._followed]
        for part in parts:
            part.keep(rows)
        self._take(rows)

    def _take(self, rows: np.ndarray) -> None:
        self._episodes = self._episodes[rows]
        self._ages = self._ages[rows]
        self._tally = self._tally.of_rows(rows)
        self._state = take_rows(self._state, rows)

    def _models(self, enforcer: Enforcer, observation: Tree) -> list[Model]:
        """Those that the threat's access hands to the attack."""
        access = enforcer.threat.access
        known = [(self.victim, self._state.memory)]
        if self.substitutes or access == "black_box":
            known = list(zip(self.substitutes, self._state.substitute_memories, strict=True))
        gradients = access != "query" or bool(self.substitutes)
        agents = enforcer.surface.agents
        return [Model(policy, observation, memory, gradients, self._discrete, agents) for policy, memory in known]

    def _checked(self, proposal: Tensor | None, enforcer: Enforcer) -> Tensor | None:
        if proposal is None:
            return None
        shape = (self.running, len(enforcer.surface.scale))
        if not isinstance(proposal, Tensor):
            raise StepError(f"the attack proposed a {type(proposal).__name__}; return a torch tensor, or None")
        if proposal.shape != shape:
            raise StepError(f"the attack proposed shape {tuple(proposal.shape)}, not scene.ball.shape {shape}")
        if can_be_read(proposal) and math.isfinite(proposal.sum()):
            return proposal
        self._require(finite_rows(proposal), "the attack proposed a non-finite perturbation")
        return self._checks.made_finite(proposal)

    @property
    def _is_greedy(self) -> bool:
        """Whether the victim's action follows from what it sees, with no draw."""
        return self.action_mode == "greedy" and not self.victim.draws

    def _acted(self, shown: Tree, forced: Tensor | None, scored: bool) -> tuple[Tensor, Tensor, Tensor, Tree]:
        """The action that is chosen, the greedy one, the logits or the mean, and the next memory."""
        if self._is_greedy and not self._match:
            act = self._greedy if scored else self._traced_victim
            greedy, outputs, finite, memory = act(shown, self._state.memory)
            chosen = greedy
        else:
            actions, _, _, memory = self._decide(shown, self._state.memory)
            # A policy that gives only its choice is not overruled: the game's own rule deals with an illegal one.
            if self._state.game and (self.victim.scores or self.action_mode in ("random", "worst")):
                actions = self._state.game.turn.restricted(actions)
            greedy, outputs, finite = actions.greedy(), actions.parameters, actions.finite()
            chosen = self._chosen(actions, greedy)
        self._require(finite, "the victim gave a non-finite action")
        return chosen if forced is None else forced, greedy, outputs, memory

    def _untouched(self) -> Tensor:
        """The victim's greedy action without the attack. If the attack has asked for that, it is not computed again."""
        if self._scene and not self.substitutes and not self.victim.draws:
            for model in self._scene.models:
                if model.clean_action is not None:
                    return model.clean_action
        seen = self._state.seen
        memory = tree_map(torch.clone, self._state.memory)
        if self.victim.draws:
            return self._decide(seen, memory).actions.greedy()
        return self._traced_victim(seen, memory)[0]

    def _decide(self, observation: Tree, memory: Tree) -> Decision:
        if not self.victim.draws:
            return self.victim.acts(observation, memory)
        return self.victim.drawn(observation, memory, Noise(self._seeds_of_the_step(), Stream.DEFENSE))

    def _seeds_of_the_step(self) -> list[int]:
        return [seed << 32 | int(age) for seed, age in zip(self._policy_noise.seeds, self._ages, strict=True)]

    def _greedy(self, observation: Tree, memory: Tree) -> tuple[Tensor, Tensor, Tensor, Tree]:
        decision = self.victim.acts(observation, memory)
        actions = decision.actions
        return actions.greedy(), actions.parameters, actions.finite(), decision.memory

    def _chosen(self, actions: Actions, greedy: Tensor) -> Tensor:
        if self.action_mode == "sample":
            return actions.sample(self._policy_noise)
        if self.action_mode == "random":
            return at_random(actions, self._policy_noise)
        return least_preferred([actions]) if self.action_mode == "worst" else greedy

    def _substitutes_after(self, shown: Tree) -> tuple[Tree, ...]:
        pairs = zip(self.substitutes, self._state.substitute_memories, strict=True)
        return tuple(None if memory is None else policy(shown, memory).memory for policy, memory in pairs)

    def _endings(self, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
        """Whether each episode is over, and how."""
        capped = self._ages >= (self.time_limits(self._episodes) if self.time_limits else self.max_steps)
        first_cause = np.maximum(np.maximum(3 * outcome.terminated, 2 * outcome.truncated), capped)
        return first_cause > 0, _ENDINGS.take(first_cause)

    def _measures(self, action: Tensor) -> dict[str, Tensor]:
        scene = self._scene
        if scene is None or self._enforcer is None:
            return {}
        measures = dict(scene.measures)
        if self._enforcer.threat.access == "query":
            measures["queries"] = torch.full((self.running,), 0 if self.substitutes else scene.models[0].calls)
        if scene.aimed and not action.is_floating_point():
            hits = (action == scene.aimed[0]).reshape(self.running, -1)
            agents = self._enforcer.surface.agents
            measures["success_rate"] = (hits if agents is None else hits[:, agents]).all(-1)
        return measures

    def _require(self, holds: Tensor, fault: str) -> None:
        self._checks.require(
            holds, lambda row: f"{fault} at step {self._ages[row]} of seed {self._seeds[self._episodes[row]]}"
        )
