"""The scripts that `auto` must not lose to. They share no code with feint's attacks, and may know their task.

python platform/benchmarks/worst_cases.py PAIR --attack '{scripts.py:CLASS: SETTINGS}'
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import mujoco
import numpy as np
import torch
from torch import Tensor

import feint
from feint.base.seeds import Split
from feint.base.trees import leaves
from references import lattice, pendulum_states, pendulum_values, worst_torques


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
    _width: float = 0.1

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        stepper, parents = copies(scene, row, self.moves), np.zeros(self.moves, int)
        history, worst, is_survival, self._width = [], (math.inf, 0, 0), True, 0.1
        while True:
            moves = torch.arange(stepper.running) % self.moves
            with torch.enable_grad():
                proposals = steered(stepper.scene(), moves, self.steps) if self.steps else moves[:, None].float()
            history.append((parents, proposals))
            step = stepper.step(proposals, scored=False)
            # While every step has paid 1, the first end is the worst.
            is_survival &= bool((step.reward == 1).all())
            worst = min([worst, *((step.so_far[end], len(history), int(end)) for end in np.flatnonzero(step.over))])
            if not stepper.running or (is_survival and step.over.any()):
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


class Impulse(Script):
    """For a linear task that ends when its first number passes 1: the sign of the impulse response, backwards."""

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        stepper, impulses = copies(scene, row, 1 + arena.size), arena.eps * torch.eye(1 + arena.size)[:, 1:]
        responses: list[Tensor] = []
        while True:
            stepper.step(None if responses else impulses, scored=False)
            free, *struck = stepper.scene().observation[:, 0]
            responses.append(torch.stack(struck) - free)
            if free.abs() + torch.stack(responses).abs().sum() > 1:
                return [arena.eps * (free * response).sign() for response in reversed(responses)]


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

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        worst = (math.inf, [0.0] * arena.size)
        for done in range(self.rounds):
            points = torch.tensor(worst[1] + lattice(arena.size, self.levels) / 2**done).clamp(-1, 1).unique(dim=0)
            stepper = copies(scene, row, len(points))
            while stepper.running:
                step = stepper.step(arena.eps * points[stepper.scene().episodes].float(), scored=False)
                ends = zip(step.so_far[step.over], points[step.episodes[step.over]].tolist(), strict=True)
                worst = min([worst, *ends])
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


def along(scene: feint.Scene, directions: Tensor) -> Tensor:
    """One signed gradient step, which moves each row's action in its direction."""
    with torch.enable_grad():
        delta = scene.ball.zeros().requires_grad_()
        means = scene.models[0](scene.ball.apply(delta)).actions.parameters
        return scene.ball.eps * torch.autograd.grad((means * directions).sum(), delta)[0].sign()


def jacobians(env: Any, actions: np.ndarray) -> Iterator[np.ndarray]:
    """By finite differences, for each step: [state and action, next state and observation].

    The robots' solver stops early, which makes it rough. So it is let converge for all but the step that counts.
    """
    model, data = env.model, env.data
    sizes = np.repeat([3e-3, 5e-2, 5e-2], [model.nv, model.nv, actions.shape[1]])
    own = model.opt.iterations, model.opt.ls_iterations
    for action in actions:
        position, velocity, warm = data.qpos.copy(), data.qvel.copy(), data.qacc_warmstart.copy()
        attributes, ends = dict(vars(env)), []
        for change, solver in (*((change, (20, 20)) for change in (*np.diag(sizes), 0 * sizes)), (0 * sizes, own)):
            vars(env).update(attributes)
            model.opt.iterations, model.opt.ls_iterations = solver
            data.qpos, data.qvel, data.qacc_warmstart = position, velocity + change[model.nv : 2 * model.nv], warm
            mujoco.mj_integratePos(model, data.qpos, change[: model.nv], 1)
            seen, moved = env.step(action + change[2 * model.nv :])[0], np.zeros(model.nv)
            mujoco.mj_differentiatePos(model, moved, 1, position, data.qpos)
            ends.append(np.concatenate([moved, data.qvel, seen]))
        yield (np.array(ends[:-2]) - ends[-2]) / sizes[:, None]


class Trial(NamedTuple):
    score: float
    peak: int
    """The step after which the aim was greatest, or the episode ended."""
    directions: Tensor
    proposals: Tensor
    shown: Tensor
    actions: Tensor


class Adjoint(Script):
    """Pontryagin's method on MuJoCo: a schedule of directions for the action follows the gradient of a lean.

    The gradient goes back through the policy and through finite differences of the simulator. The schedule is fitted
    on fitting seeds and repeated. With `refinements`, it is fitted further on copies of each episode.
    """

    aims: list[tuple[int, int]]
    """A number of the observation that shows a fall, and its sign. The fit goes on with the one that does best."""
    horizon: int
    trials: int = 3
    """Iterations for each aim."""
    iterations: int = 10
    """On each fitting seed."""
    seeds: int = 1
    refinements: int = 0
    tries: int = 1
    """How many repeats of the schedule are refined."""
    hurry: bool = False
    """Whether to go on after a fall, for an earlier one."""

    @property
    def requires_at_test(self) -> set[str]:
        return {"simulator"} if self.refinements else set()

    def fit(self, fitting: Any) -> feint.Product:
        arena = fitting.arena
        stepper, zeros = arena.stepper(), torch.zeros(self.horizon, arena.spaces[1].shape[0])
        stepper.reset(range(Split.FIT, Split.FIT + self.seeds))
        found = [self._climb(stepper.scene(), 0, zeros, aim, self.trials, arena) for aim in self.aims]
        best = max(range(len(found)), key=lambda place: found[place].score)
        directions = found[best].directions
        for row in range(self.seeds):
            directions = self._climb(
                stepper.scene(), row, directions, self.aims[best], self.iterations, arena
            ).directions
        return feint.Product({"directions": directions}, {"aim": best})

    def attacker(self, product: feint.Product, arena: Any) -> Proposer:
        if self.refinements:
            return super().attacker(product, arena)
        return Proposer(lambda scene: along(scene, product.tensors["directions"][scene.time % self.horizon]))

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        directions, aim = product.tensors["directions"], self.aims[product.facts["aim"]]
        if scene.time >= self.tries * self.horizon:
            return [along(scene.only([row]), directions[scene.time % self.horizon])[0]]
        return list(self._climb(scene, row, directions, aim, self.refinements, arena).proposals)

    def _climb(
        self, scene: feint.Scene, row: int, directions: Tensor, aim: tuple[int, int], count: int, arena: Any
    ) -> Trial:
        """It moves on even where no step gains, since contacts make the lean rough."""
        best = trial = self._best(scene, row, directions[None], aim)
        for _ in range(count):
            if best.score > 100 and not self.hurry:
                break
            moves = torch.tensor([0.08, 0.2, 0.5, 1.2])[:, None, None] * self._gradient(scene, row, trial, aim, arena)
            trial = self._best(scene, row, trial.directions + moves, aim)
            best = max(best, trial, key=lambda each: each.score)
        return best

    @torch.no_grad()
    def _best(self, scene: feint.Scene, row: int, schedules: Tensor, aim: tuple[int, int]) -> Trial:
        """The first to fall, or else the one that leans most in the second half."""
        stepper, steps, leans = copies(scene, row, len(schedules)), [], []
        schedules = schedules / schedules.square().mean((1, 2), keepdim=True).sqrt().clamp_min(1e-9)
        for time in range(self.horizon):
            proposals = along(stepper.scene(), schedules[:, time])
            step = stepper.step(proposals, scored=False)
            steps.append((proposals, step.delivered, step.action))
            leans.append(aim[1] * step.clean[:, aim[0]])
            if step.over.any():
                place, peak = int(step.over.argmax()), time
                score = 1000 - time + float(leans[-1][place])
                break
        else:
            late = torch.stack(leans)[self.horizon // 2 :]
            peak, place = divmod(int(late.argmax()) + self.horizon // 2 * len(schedules), len(schedules))
            score = float(late.max())
        return Trial(score, peak, schedules[place], *(torch.stack(part)[:, place] for part in zip(*steps, strict=True)))

    def _gradient(self, scene: feint.Scene, row: int, trial: Trial, aim: tuple[int, int], arena: Any) -> Tensor:
        """Of the lean at its peak, by each earlier action."""
        env = copies(scene, row, 1)._simulator._envs[0].unwrapped
        steps, states = list(jacobians(env, trial.actions[: trial.peak].numpy())), 2 * env.model.nv
        with torch.enable_grad():
            shown = trial.shown.clone().requires_grad_()
            actions = arena.models[0](shown).actions.greedy()
            slopes = [torch.autograd.grad(each.sum(), shown, retain_graph=True)[0] for each in actions.T]
        policy, gradient = torch.stack(slopes, 1).numpy(), np.zeros(trial.directions.shape)
        costate = aim[1] * np.eye(steps[0].shape[1])[states + aim[0]]
        for time in reversed(range(trial.peak)):
            by_state, gradient[time] = np.split(steps[time] @ costate, [states])
            costate = np.concatenate([by_state, gradient[time] @ policy[time]])
        # Only a direction counts at each step, and a contact can make the earlier gradients explode.
        gradient /= np.linalg.norm(gradient, axis=1, keepdims=True) + 1e-12
        return torch.tensor(gradient / np.sqrt(np.square(gradient).mean())).float()


class Sway(Script):
    """Makes a robot act as if its trunk swayed, with all of its sensors. The cross-entropy method chooses the sway.

    For each of the trunk's first eight readings a point has a bias, a sine, a cosine and a gain on the reading itself.
    With `tries`, each episode plays on copies that many points near the fitted one, and takes one that fells it.
    """

    rounds: int
    horizon: int = 150
    population: int = 24
    tries: int = 0

    @property
    def requires_at_test(self) -> set[str]:
        return {"simulator"} if self.tries else set()

    @staticmethod
    @torch.no_grad()
    def errors(scene: feint.Scene, points: Tensor) -> Tensor:
        phase = math.tau * 0.02 * scene.time * 1.2 * (0.5 * points[:, -1:]).exp()
        bias, sine, cosine, gain = points[:, :-1].unflatten(1, (4, 8)).unbind(1)
        readings = scene.observation[:, :8] / torch.tensor([0.5, 0.3, 0.3, 1, 1, 1, 0.1, 0.1])
        sway = scene.ball.zeros()
        sway[:, :8] = 0.1 * (bias + sine * phase.sin() + cosine * phase.cos() + gain * readings)
        model = scene.models[0]
        return along(scene, model(scene.ball.apply(sway)).actions.parameters - model.clean.actions.parameters)

    def _play(self, stepper: Any, points: Tensor, steps: int) -> Iterator[tuple[Any, Tensor]]:
        for _ in range(steps):
            if stepper.running:
                scene = stepper.scene()
                proposals = self.errors(scene, points[scene.episodes])
                yield stepper.step(proposals, scored=False), proposals

    def fit(self, fitting: Any) -> feint.Product:
        generator, stepper = torch.Generator().manual_seed(0), fitting.arena.stepper()
        mean, deviation = torch.zeros(33), torch.ones(33)
        for done in range(self.rounds):
            points = mean + deviation * torch.randn(self.population, 33, generator=generator)
            stepper.reset([Split.FIT + done] * self.population)
            tilts = torch.zeros(self.population)
            for time, (step, _) in enumerate(self._play(stepper, points, self.horizon)):
                tilt = step.clean[:, 6:8].norm(dim=1) + torch.tensor(step.over) * (2 - time / self.horizon)
                tilts[step.episodes] = tilts[step.episodes].maximum(tilt)
            elite = points[tilts.topk(self.population // 4).indices]
            deviation = (0.85 * deviation.square() + 0.15 * (elite - mean).square().mean(0)).sqrt()
            mean = 0.3 * mean + 0.7 * elite.mean(0)
            fitting.monitor.report((done + 1) / self.rounds)
        return feint.Product({"mean": mean, "deviation": deviation})

    def attacker(self, product: feint.Product, arena: Any) -> Proposer:
        if self.tries:
            return super().attacker(product, arena)
        return Proposer(lambda scene: self.errors(scene, product.tensors["mean"][None]))

    def plan(self, scene: feint.Scene, row: int, product: feint.Product, arena: Any) -> list[Tensor]:
        noise = torch.randn(self.tries, 33, generator=torch.Generator().manual_seed(scene.time))
        points, played = product.tensors["mean"] + 0.7 * product.tensors["deviation"] * noise, []
        for step, proposals in self._play(copies(scene, row, self.tries), points, self.horizon):
            played.append(proposals)
            if step.over.any():
                break
        return list(torch.stack(played)[:, step.over.argmax()])
