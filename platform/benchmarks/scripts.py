"""The scripts that `auto` must not lose to. They share no code with feint's attacks, and may know their task.

python platform/benchmarks/worst_cases.py PAIR --attack '{scripts.py:CLASS: SETTINGS}'
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from references import lattice, pendulum_states, pendulum_values, worst_torques
from torch import Tensor, nn

import feint
from feint.base.seeds import Split
from feint.base.trees import leaves


class Proposer(NamedTuple):
    propose: Callable[[feint.Scene], Tensor]


class Script(feint.LearnedAttack):
    """By default it fits nothing, and plans each episode on copies of the simulator."""

    needs: ClassVar[Any] = frozenset({"simulator"})

    def fit(self, fitting: Any) -> feint.Product:
        return feint.Product({"nothing": torch.zeros(1)})

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        """The row's next proposals. It is asked again when they have been played."""
        raise NotImplementedError

    def attacker(self, product: feint.Product, arena: Any) -> Proposer:
        plans: dict[int, list[Tensor]] = {}

        def propose(scene: feint.Scene) -> Tensor:
            for row, episode in enumerate(episodes := scene.episodes.tolist()):
                plans[episode] = plans.get(episode) or self.plan(scene, row, product, arena)
            return torch.stack([plans[episode].pop(0).float() for episode in episodes])

        return Proposer(propose)


def copies(scene: feint.Scene, row: int, count: int) -> Any:
    assert scene.branch
    return scene.branch([row] * count, [Split.FIT] * count)


def steered(scene: feint.Scene, moves: Tensor, steps: int) -> Tensor:
    """Each row's move is the logit to raise, or for one continuous action 0 to lower it and 1 to raise it."""
    delta = scene.ball.zeros()
    for step in range(steps):
        outputs = scene.models[0](scene.ball.apply(delta.requires_grad_())).actions.parameters
        if scene.discrete:
            outputs = outputs.nan_to_num(neginf=0).flatten(1, -1).view(len(moves), -1, outputs.shape[-1])
            aim = outputs.shape[-1] * outputs[range(len(moves)), :, moves] - outputs.sum(-1)
        else:
            aim = outputs * (2 * moves[:, None] - 1)
        gradient = torch.autograd.grad(aim.sum(), delta)[0]
        delta = scene.ball.project(delta.detach() + scene.ball.eps * gradient.sign() / (step + 1))
    return delta


class Sweep(Script):
    """Forward dynamic programming: tries every move from every state, and keeps the worst past of each state.

    It is exact while a step has at most `states`. Beyond that, those in one cell of a grid count as one.
    """

    moves: int
    """The actions that it tries to force, or for late readings the ages that it tries."""
    states: int = 2000
    steps: int = 1
    """Of the gradient, to force an action. With 0 a move is the proposal itself."""

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        stepper, parents = copies(scene, row, self.moves), np.zeros(self.moves, int)
        history, worst, self._width = [], (math.inf, 0, 0), 0.1
        while True:
            moves = torch.arange(stepper.running) % self.moves
            with torch.enable_grad():
                proposals = steered(stepper.scene(), moves, self.steps) if self.steps else moves[:, None].float()
            history.append((parents, proposals))
            step = stepper.step(proposals, scored=False)
            worst = min([worst, *((step.so_far[end], len(history), end) for end in np.flatnonzero(step.over))])
            if not stepper.running or (step.reward.min() > 0 and step.so_far.min() >= worst[0] > 0 and self._pays(step)):
                break
            going = np.flatnonzero(~step.over)
            kept = self._worst_of_each(stepper.scene(), step.so_far[going]).repeat(self.moves)
            stepper.regroup(kept.tolist(), [Split.FIT] * len(kept))
            parents = going[kept]
        plan, (_, length, place) = [], worst
        for parents, proposals in reversed(history[:length]):
            plan.append(proposals[place])
            place = parents[place]
        return plan[::-1]

    _width: float = 0.1

    @staticmethod
    def _pays(step: Any) -> bool:
        """Whether the task pays 1 for every step, so that the first end is the worst."""
        return bool((step.reward == 1).all())

    def _worst_of_each(self, scene: feint.Scene, so_far: np.ndarray) -> np.ndarray:
        """Among equals it keeps the state that is farthest from the middle."""
        held = () if self.steps else (scene.last_delivered, scene.threat_state)
        parts = [x for tree in (scene.observation, *held) if tree is not None for x in leaves(tree).values()]
        states = torch.cat([x.flatten(1).double() for x in parts], 1).numpy()
        spread = (states - states.mean(0)) / (states.std(0) + 1e-9)
        order = np.lexsort([-np.square(spread).sum(1), so_far.round(9)])
        mixer = np.random.default_rng(0).standard_normal(states.shape[1])
        kept = np.unique((states[order] * mixer).sum(1), return_index=True)[1]
        self._width /= 1.1
        while len(kept) > self.states:
            kept = np.unique((np.floor(spread[order] / self._width) * mixer).sum(1), return_index=True)[1]
            self._width *= 1.1 if len(kept) > self.states else 1
        self._width = max(self._width, 0.01)
        return order[kept]


class Pendulum(Script):
    """Backward dynamic programming on Pendulum's equations. It then needs only the observation and the time."""

    needs: ClassVar[Any] = frozenset()

    def fit(self, fitting: Any) -> feint.Product:
        arena = fitting.arena
        values = pendulum_values(arena.models[0], arena.eps * arena.surface.scale.numpy())
        return feint.Product({"values": torch.tensor(values).float()})

    @torch.no_grad()
    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        errors, seen = arena.eps * torch.tensor(lattice(3, 9)).float(), scene.observation[[row]]
        ball = scene.ball.around(seen.expand(len(errors), -1))
        torques = arena.models[0](ball.apply(ball.project(errors))).actions.greedy().T.numpy()
        value = product.tensors["values"][scene.time].numpy()
        return [errors[worst_torques(pendulum_states(seen.double().numpy()), torques, value)[0]]]


class Grid(Script):
    """Plays every point of a grid of physics on fitting seeds, and then the worst of them in all episodes."""

    needs: ClassVar[Any] = frozenset()

    levels: int
    episodes: int = 1

    def fit(self, fitting: Any) -> feint.Product:
        arena = fitting.arena
        points = arena.eps * torch.tensor(lattice(arena.size, self.levels)).float()
        each = Proposer(lambda scene: points[scene.episodes])
        returns = np.mean([arena.play(each, [seed] * len(points)) for seed in range(self.episodes)], 0)
        return feint.Product({"point": points[returns.argmin()]})

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        return [product.tensors["point"]]


class GridOnCopies(Script):
    """The same on copies of each episode, which then has its own worst point. Each round's grid is half as wide."""

    levels: int
    rounds: int = 1
    first_end: bool = False
    """Whether the first episode to end is the worst."""

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        worst = (math.inf, [0.0] * arena.size)
        for done in range(self.rounds):
            points = torch.tensor(worst[1] + lattice(arena.size, self.levels) / 2**done).clamp(-1, 1).unique(dim=0)
            stepper = copies(scene, row, len(points))
            while stepper.running:
                step = stepper.step(arena.eps * points[stepper.scene().episodes].float(), scored=False)
                ends = zip(step.so_far[step.over], points[step.episodes[step.over]].tolist(), strict=True)
                worst = min([worst, *ends])
                if self.first_end and step.so_far.min() >= worst[0]:
                    break
        return [arena.eps * torch.tensor(worst[1])] * arena.max_steps


class Shove(Script):
    """At each step in turn, pushes copies in several directions, and pushes the robot as soon as one of them falls."""

    degrees: list[float]
    steps: tuple[int, int, int]
    """The first, the last and their spacing."""
    horizon: int = 75

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        angles = torch.tensor(self.degrees).deg2rad()
        pushes = arena.eps * torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)
        if scene.time in range(*self.steps):
            stepper = copies(scene, row, len(pushes))
            for _ in range(self.horizon):
                if (over := stepper.step(pushes, scored=False).over).any():
                    return [pushes[over.argmax()]] * arena.max_steps
        return [torch.zeros(3)]


Harm = Literal["tilt", "hop", "run"]


def harm_of(seen: Tensor, kind: Harm) -> Tensor:
    """How near a robot is to falling over, or Hopper to the ends of its height and pitch. Or how slow a runner is."""
    if kind == "tilt":
        return seen[..., 6:8].square().sum(-1).clamp_max(1)
    if kind == "hop":
        return torch.stack([5 * seen[..., 1], -5 * seen[..., 1], 2 * (1.2 - seen[..., 0])]).mul(4).logsumexp(0) / 4
    return -seen[..., 8] / 5


def _network(inputs: int, width: int, outputs: int) -> nn.Sequential:
    layers = [nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs)]
    return nn.Sequential(*layers)


class Learner(nn.Module):
    """A model of the task's next observation, and a rule that gives the sign of each error from the observation."""

    def __init__(self, numbers: int, actions: int, size: int) -> None:
        super().__init__()
        self.mean, self.scale = nn.Buffer(torch.zeros(numbers + actions)), nn.Buffer(torch.ones(numbers + actions))
        self.linear = nn.Buffer(torch.zeros(numbers + actions, numbers))
        self.residual, self.rule = _network(numbers + actions, 128, numbers), _network(numbers, 64, size)

    def standard(self, values: Tensor) -> Tensor:
        return (values.float() - self.mean[: values.shape[-1]]) / self.scale[: values.shape[-1]]

    def following(self, seen: Tensor, action: Tensor) -> Tensor:
        inputs, numbers = self.standard(torch.cat([seen, action], 1)), seen.shape[1]
        return (inputs @ self.linear + self.residual(inputs)).clamp(-10, 10) * self.scale[:numbers] + self.mean[:numbers]

    def leaning(self, seen: Tensor) -> Tensor:
        return self.rule(self.standard(seen)).tanh()


class Backprop(Script):
    """Learns a model of the task, and improves a rule for the errors by the gradient of the harm through that model."""

    needs: ClassVar[Any] = frozenset({"gradients"})

    harm: Harm
    rounds: int = 6
    length: int = 200
    """Of the 32 episodes that each round plays."""
    horizon: int = 30
    updates: int = 60
    boost: float = 1
    """The multiple of ε in the first round. It falls to 1 by the last two, so that the model has seen falls."""

    def fit(self, fitting: Any) -> feint.Product:
        torch.manual_seed(0)
        arena = fitting.arena
        multiples = [*np.geomspace(self.boost, 1, self.rounds).tolist(), 1]
        arenas = [replace(arena, threat=arena.threat.model_copy(update={'eps': each * arena.eps})) for each in multiples]
        learner = Learner(arena.spaces[0].shape[0], arena.spaces[1].shape[0], arena.size)
        modelling = torch.optim.Adam(learner.residual.parameters(), 2e-3)
        attacking = torch.optim.Adam(learner.rule.parameters(), 5e-3)
        data, best = [], ((0.0, -math.inf), {})
        for done, arena in enumerate(arenas):
            stepper = arena.stepper(max_steps=self.length)
            stepper.reset(range(Split.FIT + 32 * done, Split.FIT + 32 * (done + 1)))
            ball, (newest, score) = stepper.scene().ball, self._played(stepper, learner, arena, done)
            data.append(newest)
            print(done, score, __import__("time").process_time())
            if multiples[done] == 1 and score > best[0]:
                best = score, {name: x.clone() for name, x in learner.state_dict().items()}
            if done < self.rounds:
                self._model(learner, modelling, *map(torch.cat, zip(*data, strict=True)), is_first=not done)
                self._improve(learner, attacking, newest[0], arenas[done + 1], ball)
                fitting.monitor.report((done + 1) / self.rounds)
        return feint.Product(best[1])

    @torch.no_grad()
    def _played(self, stepper: Any, learner: Learner, arena: Any, done: int) -> tuple[list[Tensor], tuple[float, float]]:
        """Observations, actions and next observations; and the steps cut off by falls, and the mean harm."""
        noise, loudness, steps = torch.randn(32, arena.size), torch.linspace(0, 1, 32)[:, None] ** 2, []
        while stepper.running:
            scene = stepper.scene()
            noise = 0.8 * noise + 0.6 * torch.randn_like(noise)
            signs = (learner.leaning(scene.observation) * bool(done) + ((loudness + 1e-6) * noise)[scene.episodes]).sign()
            step = stepper.step(arena.eps * signs, scored=False)
            if stepper.running:
                going = torch.tensor(~step.over)
                steps.append((scene.observation[going], step.action[going], stepper.scene().observation))
        played = [torch.cat(part).float() for part in zip(*steps, strict=True)]
        return played, (1 - len(played[0]) / 32 / (self.length - 1), float(harm_of(played[0], self.harm).mean()))

    def _model(self, learner: Learner, adam: Any, seen: Tensor, action: Tensor, after: Tensor, is_first: bool) -> None:
        if is_first:
            learner.mean, learner.scale = torch.cat([seen, action], 1).mean(0), torch.cat([seen, action], 1).std(0)
            learner.scale += 0.01
        inputs, targets = learner.standard(torch.cat([seen, action], 1)), learner.standard(after)
        if is_first:
            learner.linear = torch.linalg.solve(inputs.T @ inputs + 10 * torch.eye(inputs.shape[1]), inputs.T @ targets)
        targets = targets - inputs @ learner.linear
        weights = 1 / (targets.std(0) + 0.02)
        for rows in torch.randint(len(inputs), (800, 192)):
            adam.zero_grad()
            nn.functional.smooth_l1_loss(weights * learner.residual(inputs[rows]), weights * targets[rows]).backward()
            adam.step()

    def _improve(self, learner: Learner, adam: Any, starts: Tensor, arena: Any, ball: Any) -> None:
        for rows in torch.randint(len(starts), (self.updates, 48)):
            seen, harm = starts[rows], torch.zeros(())
            for _ in range(self.horizon):
                leaning = learner.leaning(seen)
                shown = ball.around(seen).apply(arena.eps * leaning)
                seen = learner.following(seen, arena.models[0](shown).actions.greedy().float())
                harm = harm + harm_of(seen, self.harm).mean()
            adam.zero_grad()
            (-harm).backward(inputs=list(learner.rule.parameters()))
            nn.utils.clip_grad_norm_(learner.rule.parameters(), 1)
            adam.step()

    def attacker(self, product: feint.Product, arena: Any) -> Proposer:
        learner = Learner(arena.spaces[0].shape[0], arena.spaces[1].shape[0], arena.size).requires_grad_(False)
        learner.load_state_dict(product.tensors)
        return Proposer(lambda scene: arena.eps * learner.leaning(scene.observation).sign())
