"""The two inputs on which no small coreset exists."""

from dataclasses import dataclass

import numpy as np

from corefit.arguments import checked_count, checked_number
from corefit.arrays import Floats


@dataclass(frozen=True)
class Counterexample:
    """Rows for a model with no intercept, and coefficient vectors that show the claim, one in each row of `queries`."""

    X: Floats
    y: Floats
    queries: Floats


def circle_example(rows: int, margin: float = 20.0) -> Counterexample:
    """With no penalty, a monotonic loss can need every row.

    The points lie evenly on a circle of the unit sphere. Query j gets row j wrong by `margin` and every other row
    right by at least that, so row j is nearly the whole loss.
    """
    count, margin = checked_count("rows", rows, least=3), checked_number("margin", margin)
    angles = 2 * np.pi * np.arange(count) / count
    ring, neighbour = np.column_stack([np.cos(angles), np.sin(angles)]), np.cos(angles[1])
    points = np.column_stack([ring, np.ones(count)]) / np.sqrt(2)
    normals = np.column_stack([ring, np.full(count, -(1 + neighbour) / 2)])
    labels = np.resize([0.0, 1.0], count)
    return Counterexample(points * (1 - 2 * labels[:, None]), labels, normals * margin * np.sqrt(8) / (1 - neighbour))


def lasso_example(rows: int = 100) -> Counterexample:
    """A penalty that grows more slowly than the loss cannot shrink a coreset.

    Only the last row uses the second feature, and the queries are (0, T) for T = 1, 10, …, 10⁶. Without that row the
    relative error is 1/(1 + alpha) under the ridge or the modified lasso, and T/(T + alpha) under the lasso.
    """
    count = checked_count("rows", rows, least=2)
    features = np.eye(2)[(np.arange(count) == count - 1).astype(int)]
    return Counterexample(features, np.zeros(count), np.outer(10.0 ** np.arange(7), [0, 1]))
