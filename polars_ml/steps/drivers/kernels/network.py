"""A float32 multilayer perceptron on the residuals of a ridge regression, with early stopping."""

from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np
from numpy.typing import NDArray

from polars_ml.numerics.arrays import Singles, Vector
from polars_ml.steps.drivers.kernels.training import Examples
from polars_ml.steps.drivers.outcome import Outcome
from polars_ml.threads import stop_if_cancelled

_HIDDEN = (64, 32)
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.1
_GROUP_LASSO = 50.0
_MOST_STEPS = 6000
_PATIENCE = 5
_LEAST_PROGRESS = 3e-4  # In R².
_TILE = 1024


class _Layers:
    """Weights and biases as views of one flat array, so that an update is a few calls."""

    def __init__(self, p: int) -> None:
        shapes = list(pairwise([p, *_HIDDEN, 1]))
        ends = np.cumsum([(inputs + 1) * outputs for inputs, outputs in shapes])
        self.flat = np.zeros(ends[-1], dtype=np.float32)
        parts = [
            part.reshape(-1, outputs)
            for part, (_, outputs) in zip(np.split(self.flat, ends[:-1]), shapes, strict=True)
        ]
        self.weights = [part[:-1] for part in parts]
        self.biases = [part[-1] for part in parts]

    def forward(self, inputs: Singles) -> list[Singles]:
        """The inputs (n, p) and every layer's outputs."""
        outputs = [inputs]
        for weights, bias in zip(self.weights, self.biases, strict=True):
            out = outputs[-1] @ weights
            out += bias
            outputs.append(np.maximum(out, 0, out=out) if len(bias) > 1 else out)
        return outputs

    def backward(self, outputs: list[Singles], slope: Singles, gradient: "_Layers") -> None:
        """Write the gradient, given the loss's slope (n, 1) in the last output."""
        ones = np.ones(len(slope), dtype=np.float32)
        for layer in reversed(range(len(self.weights))):
            np.matmul(outputs[layer].T, slope, out=gradient.weights[layer])
            np.matmul(ones, slope, out=gradient.biases[layer])
            if layer:
                slope = np.dot(slope, self.weights[layer].T)
                slope *= outputs[layer] > 0


@dataclass(frozen=True)
class Network:
    """A linear model of the terms, held within their training range, plus the layers."""

    low: Singles
    high: Singles
    slopes: Singles
    intercept: float
    layers: _Layers
    outcome: Outcome

    def predict(self, values: NDArray[np.floating]) -> Vector:
        """The predictions for values (p, n)."""
        out = np.empty(values.shape[1])
        for start in range(0, len(out), _TILE):
            inputs = values[:, start : start + _TILE].T.clip(self.low, self.high)
            out[start : start + _TILE] = (
                inputs @ self.slopes + self.layers.forward(inputs)[-1][:, 0]
            )
        return self.outcome.inverse_link(out + self.intercept)


def train_network(rows: Examples, rng: np.random.Generator) -> Network:
    """Train by AdamW (Loshchilov and Hutter 2019), keeping the best moving average of the weights.

    The terms are standardized float32.
    """
    train, check = rows.with_validation(rng)
    p, n = train.values.shape
    network = _linear_start(train, rows.mean)
    inputs = np.ascontiguousarray(train.values.T, dtype=np.float32)
    offset = inputs @ network.slopes + network.intercept
    sides = np.column_stack([offset, train.target, train.weights]).astype(np.float32)
    layers = _Layers(p)
    gradient = _Layers(p)
    mean = network.layers.flat
    for weights in layers.weights[:-1]:  # The last layer starts at 0, which leaves the line.
        weights[:] = rng.normal(scale=np.sqrt(1 / len(weights)), size=weights.shape)
    mean[:] = layers.flat
    optimizer = _Adam(layers.flat)
    batch = min(n, int(np.clip(n // 16, 32, 256)))
    between_checks = int(np.clip(n // batch, 40, 200))
    scale = check.weights.sum() * rows.squared_error(rows.mean) / rows.weights.sum()
    best = mean.copy()
    lowest = check.squared_error(network.predict(check.values)) / scale
    order = np.empty(0, dtype=np.int64)
    mark = lowest
    stalls = 0
    for step in count(1):
        if len(order) < batch:
            order = rng.permutation(n)
        chosen = order[:batch]
        order = order[batch:]
        outputs = layers.forward(inputs.take(chosen, axis=0))
        side = sides.take(chosen, axis=0)
        predicted = outputs[-1] + side[:, :1]
        slope = rows.outcome.inverse_link(predicted) - side[:, 1:2]
        layers.backward(outputs, slope * side[:, 2:], gradient)
        optimizer.step(gradient.flat)
        _shrink_rows(layers.weights[0], _LEARNING_RATE * _GROUP_LASSO / n**0.5)
        mean += (layers.flat - mean) * (2 / between_checks)
        if step % between_checks:
            continue
        stop_if_cancelled()
        error = check.squared_error(network.predict(check.values)) / scale
        if error < lowest:
            best = mean.copy()
            lowest = error
        mark, stalls = (error, 0) if error < mark - _LEAST_PROGRESS else (mark, stalls + 1)
        if stalls >= _PATIENCE or step >= _MOST_STEPS:
            break
    mean[:] = best
    return network


def _linear_start(rows: Examples, mean: float) -> Network:
    p = len(rows.values)
    centre = rows.values @ rows.weights / rows.weights.sum()
    deviations = rows.values - centre[:, None]
    weighted = deviations * rows.weights
    ridge = p * np.eye(p)
    slopes = np.linalg.solve(weighted @ deviations.T + ridge, weighted @ rows.target)
    slopes /= rows.outcome.curvature(mean)
    intercept = float(rows.outcome.link(mean) - slopes @ centre)
    low, high, single = (
        each.astype(np.float32) for each in (rows.values.min(1), rows.values.max(1), slopes)
    )
    return Network(low, high, single, intercept, _Layers(p), rows.outcome)


def _shrink_rows(weights: Singles, amount: float) -> None:
    """The proximal step of the group lasso (Yuan and Lin 2006), which can drop a term whole."""
    sizes = np.sqrt(np.vecdot(weights, weights))
    weights *= (1 - amount / np.maximum(sizes, amount + 1e-20))[:, None]


class _Adam:
    def __init__(self, weights: Singles) -> None:
        self._weights = weights
        self._steps = 0
        self._first, self._second = np.zeros((2, len(weights)), dtype=np.float32)

    def step(self, gradient: Singles) -> None:
        self._steps += 1
        # The small constant keeps idle units' moments from decaying into slow subnormal numbers.
        gradient += 1e-12
        self._first += 0.1 * (gradient - self._first)
        self._second += 0.01 * (gradient * gradient - self._second)
        rate = _LEARNING_RATE * (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        self._weights *= 1 - _LEARNING_RATE * _WEIGHT_DECAY
        self._weights -= rate * self._first / (np.sqrt(self._second) + 1e-6)
