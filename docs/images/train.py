"""Trains a small network in NumPy, and keeps each step's predictions for no good reason."""

import numpy as np

import wspool

rng = np.random.default_rng(0)
widths = [256, 1024, 768, 512, 512, 256, 64]
weights = [
    rng.standard_normal(shape, np.float32) / shape[0] ** 0.5
    for shape in zip(widths, widths[1:], strict=False)
]
history = []


def train(inputs, targets):
    activations, gates = [inputs], []
    for weight in weights:
        scores = activations[-1] @ weight
        gates.append(1 / (1 + np.exp(-scores)))
        activations.append(scores * gates[-1])
    history.append(activations[-1].copy())
    error = (activations[-1] - targets) / len(inputs)
    for weight in reversed(weights):
        output, gate = activations.pop(), gates.pop()
        error = error * (gate + output * (1 - gate))
        gradient = activations[-1].T @ error
        error = error @ weight.T
        weight -= 0.01 * gradient


for _ in range(8):
    batch = rng.standard_normal((2048, widths[0]), np.float32)
    train(batch, np.tanh(batch[:, : widths[-1]]))
    wspool.step()
