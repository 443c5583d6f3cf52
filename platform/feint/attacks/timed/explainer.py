"""EDGE's model of an episode: a recurrent encoder, a Gaussian process over its steps, and a weighted sum.

The return of a stretch is Σ w_t · f_t. The process gives the latent f_t, and w_t says how much step t matters.
The weights are a softmax: free ones fall to zero before the process has learned anything.
"""

import gpytorch
import numpy as np
import torch
from gpytorch import kernels, variational
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from feint.datasets.reader import Dataset, Window
from feint.learning.descent import descend, seeded
from feint.learning.encoders import ActionCode, ObservationEncoder, Standardiser, mlp
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena
from feint.rollout.scene import History, Scene

_WIDTH, _PATCH_WIDTH, _EMBEDDING = 32, 16, 4


class _Process(gpytorch.models.ApproximateGP):
    """Its kernel is one over the steps' embeddings plus one over their episodes'."""

    def __init__(self, inducing_points: int) -> None:
        posterior = variational.CholeskyVariationalDistribution(inducing_points)
        points = torch.rand(inducing_points, 2 * _EMBEDDING) * 2 - 1
        super().__init__(variational.VariationalStrategy(self, points, posterior, learn_inducing_locations=True))
        step, episode = (kernels.RBFKernel(active_dims=dims) for dims in torch.arange(2 * _EMBEDDING).chunk(2))
        self.trend = gpytorch.means.LinearMean(2 * _EMBEDDING)
        self.kernel = kernels.ScaleKernel(step) + kernels.ScaleKernel(episode)

    def forward(self, points: Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.trend(points), self.kernel(points))


class Explainer(nn.Module):
    def __init__(self, arena: Arena, inducing_points: int) -> None:
        super().__init__()
        self.code = ActionCode(arena.spaces[1])
        self.encoder = ObservationEncoder(arena, _WIDTH, _PATCH_WIDTH)
        self.recurrent = nn.GRU(_WIDTH, _WIDTH, batch_first=True)
        self.step = mlp(2 * _WIDTH + self.code.size, _WIDTH, _EMBEDDING)
        self.episode = nn.Linear(_WIDTH, _EMBEDDING)
        self.process = _Process(inducing_points)
        self.weight = mlp(2 * _WIDTH, _WIDTH, 1)
        self.log_noise = nn.Parameter(torch.zeros(()))
        self.outcome = Standardiser(())

    def read(self, states: Tensor, memory: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """All that is known before each step's action, [batch, steps, 2 × width], and the GRU's last state."""
        hidden, memory = self.recurrent(states, memory)
        return torch.cat([states, hidden], -1), memory

    def importance(self, known: Tensor) -> Tensor:
        """The log of a weight. It does not depend on the step's action, so it is known before the victim acts."""
        return self.weight(known).squeeze(-1)

    def losses(self, windows: list[Window], stretches: float, sparsity: float) -> dict[str, Tensor]:
        """The negated evidence lower bound for one stretch, out of `stretches`, and the penalty on the weights."""
        lengths = torch.tensor([len(window) for window in windows])
        states = pad_sequence([self.encoder(self.encoder.standard(window.seen)) for window in windows], True)
        actions = pad_sequence([self.code(window["action"]) for window in windows], True)
        known, _ = self.read(states)
        whole = self.episode(known[torch.arange(len(windows)), lengths - 1, _WIDTH:]).unsqueeze(1)
        steps = self.step(torch.cat([known, actions], -1))
        latent = self.process(torch.cat([steps, whole.expand_as(steps)], -1).tanh())
        real = torch.arange(states.shape[1]) < lengths.unsqueeze(-1)
        log_weights = self.importance(known).where(real, -1e9).log_softmax(-1)
        weights = log_weights.exp()
        mean = (weights * latent.mean).sum(-1)
        variance = torch.einsum("bi,bij,bj->b", weights, latent.covariance_matrix, weights)
        error = (self.outcome(_returns(windows)) - mean) ** 2 + variance
        noise = self.log_noise.exp() + 0.01
        return {
            "likelihood_loss": (error / noise + noise.log()).mean() / 2,
            "kl_loss": self.process.variational_strategy.kl_divergence() / stretches,
            "sparsity_loss": sparsity * -(weights * log_weights).sum(-1).mean(),
        }


def _returns(windows: list[Window]) -> Tensor:
    return torch.stack([window["reward"].sum() for window in windows])


def _stretches(data: Dataset, length: int, count: int, rng: np.random.Generator) -> list[Window]:
    """An episode that fits is taken whole. Otherwise only its real end may cut a stretch short."""
    windows = []
    for index, start in map(data.locate, rng.integers(len(data), size=count).tolist()):
        episode = data.episodes[index]
        if episode.length <= length or episode.ended != "terminated":
            start = max(min(start, episode.length - length), 0)
        windows.append(data.window(index, start, start + length))
    return windows


def explain(
    fitting: Fitting,
    *,
    length: int,
    inducing_points: int,
    updates: int,
    batch: int,
    learning_rate: float,
    sparsity: float,
    seed: int,
) -> Product:
    data = fitting.data
    assert data is not None
    with seeded(seed) as rng:
        explainer = Explainer(fitting.arena, inducing_points)
        explainer.encoder.calibrate(data)
        explainer.outcome.observe(_returns(_stretches(data, length, 512, rng)))
    stretches = max(len(data) / length, len(data.episodes))
    descend(
        explainer,
        lambda rng: explainer.losses(_stretches(data, length, batch, rng), stretches, sparsity),
        updates=updates,
        learning_rate=learning_rate,
        seed=seed,
        monitor=fitting.monitor,
    )
    return Product(explainer.state_dict(), {})


class Importance:
    """The explainer's weight for each running episode's present step."""

    def __init__(self, explainer: Explainer) -> None:
        self._explainer = explainer
        self._history = History()

    @torch.no_grad()
    def __call__(self, scene: Scene) -> Tensor:
        explainer = self._explainer
        memory = self._history.recall(scene)
        state = explainer.encoder(explainer.encoder.standard(scene.observation))
        known, memory = explainer.read(state.unsqueeze(1), None if memory is None else memory[None])
        self._history.keep(scene, memory[0])
        return explainer.importance(known)[:, 0]
