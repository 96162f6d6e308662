"""Independent components: whitening, then a rotation by preconditioned L-BFGS.

Each component's contrast is log cosh, with the sign that suits its tails, and the preconditioner is
that of Picard-O (Ablin, Cardoso and Gramfort, 2018).
"""

import itertools

import numpy as np

from fastgd.kernels.storage import read_only
from fastgd.losses import formulas
from fastgd.losses.loss import Loss
from fastgd.metrics.metric import Metric, Proposal
from fastgd.objective.curvature import Curvature
from fastgd.objective.design import Design
from fastgd.objective.penalty import Penalty
from fastgd.objective.problem import Point, Problem
from fastgd.objective.vectors import inner
from fastgd.solvers.descent import Method, Situation, Verdict, descend

#: A direction with less than this share of the largest variance, in the correlations, is rounding.
_LEAST_VARIANCE = 1e-10
#: The rows that give the signs and the preconditioner, and a first rotation.
_SAMPLE_ROWS = 32_768
#: So many steps are taken in one set of angles, and at most so many sets.
_STEPS_EACH, _MOST_ROUNDS = 10, 60
#: The gains at which a sample's rotation and the last one stop. Angles are off by about the root.
_ROUGH_GAIN, _LAST_GAIN = 1e-7, 1e-10
#: The least curvature that a pair of components counts as having; two normal ones have none.
_LEAST_CURVATURE = 1e-2


def moments(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """One pass for the shifted columns' means and covariance."""
    plain = Problem(design, Loss(formulas.squared), Penalty(design.features), 1)
    plain.refuse_non_finite(products := plain.hessian(np.zeros(plain.shape), 0.0)[0, :, 0])
    return products[0, 1:], products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:])


def whitening(covariance: np.ndarray, count: int | None) -> np.ndarray:
    """(components, features): as many as X's rank, or the first `count` principal components."""
    unit = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
    kept = values > _LEAST_VARIANCE * max(values[-1], 1.0)
    if not (rank := int(kept.sum())) or (count or 0) > rank:
        raise ValueError(
            f"X has rank {rank}, which is too low for {count or 1} components: some of its columns "
            "are constant, or are mixtures of the others"
        )
    whiten = (vectors[:, kept] / np.sqrt(values[kept])).T / unit
    if count is None or count == rank:
        return np.asarray(whiten)
    return np.asarray(
        np.linalg.svd(whiten @ covariance, full_matrices=False)[0][:, :count].T @ whiten
    )


class _Pairs(Metric):
    def __init__(self, curvatures: np.ndarray) -> None:
        self._curvatures = curvatures

    def solve(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        return np.asarray(gradient / self._curvatures)


class _Angles:
    """The contrast as a function of a skew matrix, which turns `unmixing` by Cayley's map."""

    def __init__(
        self, rows: Problem, sample: Problem, means: np.ndarray, unmixing: np.ndarray
    ) -> None:
        self._rows, self._means, self._unmixing = rows, means, unmixing
        batch = sample.design.head
        span = batch.span(0, batch.rows)._replace(y=read_only(np.zeros((1, batch.rows))))
        terms = Curvature.at(sample.scoring, self._theta(unmixing), 0.0, span)
        tails = terms.own.mean(axis=1) * (terms.scores**2).mean(axis=1) - (
            terms.slopes * terms.scores
        ).mean(axis=1)
        self.signs = np.where(tails > 0, 1.0, -1.0)
        self.metric = _Pairs(
            np.maximum(np.abs(tails) + np.abs(tails)[:, None], _LEAST_CURVATURE) / 2
        )

    def _theta(self, unmixing: np.ndarray) -> np.ndarray:
        return np.column_stack([-np.einsum("kj,j->k", unmixing, self._means), unmixing])

    def _turn(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        half = np.linalg.inv(np.eye(len(angles)) - angles / 2)
        return half, 2 * half - np.eye(len(angles))

    def turned(self, angles: np.ndarray) -> np.ndarray:
        return np.asarray(self._turn(angles)[1] @ self._unmixing)

    def evaluate(self, angles: np.ndarray) -> Point:
        theta = self._theta(self.turned(angles))
        costs, slopes = self._rows.finish(theta, self._rows.sums(theta))
        by_turn = (
            self.signs[:, None] * (slopes[:, 1:] - slopes[:, :1] * self._means) @ self._unmixing.T
        )
        half = self._turn(angles)[0]
        gradient = half.T @ by_turn @ half.T
        return Point(
            angles, inner(self.signs, costs.copy()), np.ascontiguousarray(gradient - gradient.T) / 2
        )


def _rotate(
    rows: Problem, sample: Problem, means: np.ndarray, unmixing: np.ndarray, aim: float
) -> tuple[np.ndarray, bool]:
    arrived = list[Proposal]()

    def judge(point: Point, metric: Metric, proposal: Proposal, _: Situation) -> Verdict:
        arrived.extend([proposal] * (0 <= proposal.gain <= aim))
        return Verdict(hand_over=bool(arrived))

    for _ in range(_MOST_ROUNDS):
        angles = _Angles(rows, sample, means, unmixing)
        method = Method(angles.evaluate, lambda *_, own=angles: own.metric, judge, lambda _: aim)  # type: ignore[misc]
        first = angles.evaluate(np.zeros((len(unmixing),) * 2))
        last = [first, *itertools.islice(descend(method, first), _STEPS_EACH)][-1]
        unmixing = angles.turned(last.theta + (arrived[0].step if arrived else 0.0))
        if arrived and np.array_equal(angles.signs, _Angles(rows, sample, means, unmixing).signs):
            return unmixing, True
        arrived.clear()
    return unmixing, False


def unmix(
    design: Design, means: np.ndarray, whiten: np.ndarray, seed: int
) -> tuple[np.ndarray, bool]:
    """The unmixing matrix, and whether it has converged."""
    count, whole = (
        len(whiten),
        design.source.in_memory and design.source.size.rows <= 2 * _SAMPLE_ROWS,
    )
    rows = Problem(design, Loss(formulas.log_cosh), Penalty(design.features), count)
    batch = design.head if whole else design.source.survey(_SAMPLE_ROWS, False).sample
    sample = rows.on(design.on(batch or design.head))
    unmixing = np.linalg.qr(np.random.default_rng(seed).standard_normal((count, count)))[0] @ whiten
    if not whole:
        unmixing = _rotate(sample, sample, means, unmixing, _ROUGH_GAIN)[0]
    return _rotate(rows, sample, means, unmixing, _LAST_GAIN)
