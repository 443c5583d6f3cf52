"""EDGE's explainer: a sparse Gaussian process over states, whose value is the harm of disturbing the victim there.

A turn's outcome is modelled as −Σ w(s) × (disturbed − its chance), over the turn's steps. Turns were disturbed at
random, so a state that only foretells a loss explains nothing, and gets no weight.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from feint.attacks.timed.outcomes import Outcomes
from feint.learning.encoders import Standardiser
from feint.learning.features import Features, matching, principal_components
from feint.learning.stage import Product
from feint.rollout.arena import Arena
from feint.rollout.scene import Scene

_MOST_AXES = 24
_JITTER = 0.01
_LEAST_EVIDENCE = 3.0
"""The log of the odds against equal weights, below which they are taken to be equal."""
UNIFORM = "edge found no time step that matters more than another, so its timing is arbitrary without more `data`"


def _axes(features: Tensor) -> tuple[Tensor, Tensor]:
    """A mean and a projection. Of many features it keeps the principal components, and half evens out their sizes."""
    standard = Standardiser(features.shape[1:])
    standard.observe(features)
    axes = torch.diag(standard.gain * (features.std(0, correction=0) > 1e-4)).float()
    if len(axes) > _MOST_AXES:
        variances, vectors = principal_components((features - standard.mean) @ axes, _MOST_AXES)
        axes = axes @ vectors / variances.clamp_min(1e-3) ** 0.25
    return standard.mean.float(), axes


def _likeness(features: Tensor, kernel: Mapping[str, Tensor]) -> Tensor:
    """[steps, inducing points]"""
    return (-torch.cdist((features - kernel["mean"]) @ kernel["axes"], kernel["points"]).square() / 2).exp()


def _kernel(features: Tensor, inducing_points: int, seed: int) -> dict[str, Tensor]:
    """Its length is half the median distance between its points."""
    mean, axes = _axes(features)
    chosen = torch.as_tensor(np.random.default_rng(seed).permutation(len(features))[:inducing_points])
    points = (features[chosen] - mean) @ axes
    length = torch.cdist(points, points).median().clamp_min(1e-3) / 2
    return {"mean": mean, "axes": axes / length, "points": points / length}


def explain(outcomes: Outcomes, turn: int, inducing_points: int, seed: int) -> Product:
    kernel = _kernel(outcomes.features, inducing_points, seed)
    prior = (-torch.cdist(kernel["points"], kernel["points"]).square() / 2).exp()
    whitening = torch.linalg.inv(torch.linalg.cholesky(prior + _JITTER * torch.eye(len(prior))))
    basis = _likeness(outcomes.features, kernel) @ whitening.T

    begins = outcomes.age % turn == 0
    contrast = outcomes.disturbed - outcomes.disturbed.mean()
    terms = contrast[:, None] * (basis - basis.mean(0))
    by_turn = torch.zeros(int(begins.sum()), len(prior)).index_add(0, begins.cumsum(0) - 1, terms)
    harm, evidence = _regressed(
        *(part.double().numpy(force=True) for part in (by_turn, -outcomes.advantage[begins], contrast[begins]))
    )
    if evidence < _LEAST_EVIDENCE:
        return Product(kernel | {"harm": torch.zeros(len(prior))}, {"evidence": evidence, "warning": UNIFORM})
    return Product(kernel | {"harm": whitening.T @ torch.tensor(harm).float()}, {"evidence": evidence})


def _regressed(terms: np.ndarray, losses: np.ndarray, contrast: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights of the terms, and their evidence, beyond the harm that any disturbance does."""
    from sklearn.linear_model import BayesianRidge

    common = np.stack([np.ones_like(contrast), contrast], 1)
    rest = losses - common @ np.linalg.lstsq(common, losses)[0]
    if rest.std() < 1e-9 or not terms.any():
        return np.zeros(terms.shape[1]), 0.0
    model = BayesianRidge(fit_intercept=False, compute_score=True).fit(terms, rest / rest.std())
    with_equal_weights = -len(rest) / 2 * math.log(2 * math.pi * math.e)
    return model.coef_, float(model.scores_[-1] - with_equal_weights)


class Importance:
    """The explainer's weight for each running episode's present step."""

    def __init__(self, arena: Arena, tensors: Mapping[str, Tensor]) -> None:
        self._features = Features(arena)
        self._tensors = tensors

    def __call__(self, scene: Scene) -> Tensor:
        features = matching(self._features(scene.observation), len(self._tensors["mean"]))
        return _likeness(features, self._tensors) @ self._tensors["harm"]
