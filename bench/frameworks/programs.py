"""The measured programs. None of them knows of wspool.

Each function sets one up and returns its step, which returns a number that sums up the result.
The models have random weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Step = Callable[[], float]


def stencil() -> Step:
    import numpy as np

    grid = np.random.default_rng(0).random((2048, 2048))

    def step() -> float:
        nonlocal grid
        inner = grid[1:-1, 1:-1]
        around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        following = grid.copy()
        following[1:-1, 1:-1] = inner + 0.1 * (around - 4.0 * inner)
        change = np.abs(following - grid).max()
        grid = following
        return float(change)

    return step


def kmeans() -> Step:
    import numpy as np

    points = np.random.default_rng(0).standard_normal((100_000, 32))
    centres = points[:16].copy()

    def step() -> float:
        nonlocal centres
        squares = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1)
        nearest = (squares - 2.0 * points @ centres.T).argmin(axis=1)
        centres = np.stack([points[nearest == k].mean(axis=0) for k in range(len(centres))])
        return float(centres.sum())

    return step


def chain() -> Step:
    import numpy as np

    a, b, c = np.random.default_rng(0).random((3, 8 * 1024 * 1024))

    def step() -> float:
        mixed = a * b + c
        scaled = (mixed - a) * (mixed + b)
        return float((np.maximum(scaled, c) - 0.5 * mixed).sum())

    return step


def tiny() -> Step:
    import numpy as np

    def step() -> float:
        position, velocity = np.ones(3), np.zeros(3)
        for _ in range(2_500):
            velocity = velocity - 0.01 * position
            position = position + 0.01 * velocity
        return float(position.sum())

    return step


def _frameworks() -> tuple[Any, Any]:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    return torch, transformers


def _inference(torch: Any, model: Any, inputs: Any) -> Step:
    model.eval()

    def step() -> float:
        with torch.inference_mode():
            return float(model(inputs).pooler_output.sum())

    return step


def resnet() -> Step:
    torch, transformers = _frameworks()
    model = transformers.ResNetModel(transformers.ResNetConfig())
    return _inference(torch, model, torch.randn(8, 3, 224, 224))


def bert() -> Step:
    torch, transformers = _frameworks()
    model = transformers.BertModel(transformers.BertConfig())
    return _inference(torch, model, torch.randint(30_000, (2, 256)))


def decode() -> Step:
    torch, transformers = _frameworks()
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    prompt = torch.randint(50_000, (1, 16))

    def step() -> float:
        with torch.inference_mode():
            return float(model.generate(prompt, max_new_tokens=8, do_sample=False).sum())

    return step


def train() -> Step:
    torch, transformers = _frameworks()
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, n_embd=256, n_head=4))
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(50_000, (4, 128))

    def step() -> float:
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


class Program(NamedTuple):
    title: str
    size: str
    set_up: Callable[[], Step]
    steps_per_round: int  # more where a step is short
    time_share: int  # of a run that has a time limit


PROGRAMS = {
    "stencil": Program("NumPy stencil", "2048² float64", stencil, 3, 2),
    "kmeans": Program("NumPy k-means", "100,000 × 32, 16 clusters", kmeans, 4, 2),
    "chain": Program("NumPy chain", "elementwise, 64 MiB arrays", chain, 2, 2),
    "tiny": Program("NumPy tiny arrays", "10,000 operations on 3 elements", tiny, 12, 1),
    "resnet": Program("ResNet-50 inference", "batch 8, 224²", resnet, 1, 8),
    "bert": Program("BERT-base inference", "batch 2, 256 tokens", bert, 1, 8),
    "decode": Program("GPT-2 decoding", "a 16-token prompt, 8 new tokens", decode, 1, 6),
    "train": Program("GPT-2 training step", "2 layers × 256, batch 4 × 128, AdamW", train, 1, 13),
}
