"""Trains a two-layer graph convolutional network twice, with Sparloom's kernels and with torch.sparse.mm.

The two loss curves must match. It runs on the GPU if PyTorch has one.
"""

import sys
from collections.abc import Callable

import torch

import sparloom

VERTICES, CLASSES, FEATURES, HIDDEN, NEIGHBOURS, EPOCHS = 2000, 4, 24, 32, 8, 40

AGGREGATE = """kernel aggregate(A: csr<f32>[M, K], X: f32[K, F]) -> (Y: f32[M, F]) {
  Y[i, f] = A[i, j] * X[j, f]
}"""


def planned_aggregation(adjacency: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """Autograd records a plan's call, and the plan derives its own backward pass."""
    kernel = sparloom.compile(AGGREGATE)
    plans = {width: kernel.plan(A=adjacency, F=width, constant=["A"]) for width in (HIDDEN, CLASSES)}
    return lambda x: plans[x.shape[1]](X=x)


def make_problem(device: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A directed graph whose edges mostly stay within a class, with features too noisy to classify alone."""
    torch.manual_seed(0)
    labels = torch.arange(VERTICES) % CLASSES
    sources = torch.arange(VERTICES).repeat_interleave(NEIGHBOURS)
    targets = torch.randint(VERTICES, sources.shape)
    targets = torch.where(
        torch.rand(sources.shape) < 0.8, targets - labels[targets] + labels[sources], targets
    )
    weights = torch.full(sources.shape, 1 / NEIGHBOURS)
    edges = torch.sparse_coo_tensor(torch.stack([sources, targets]), weights, (VERTICES, VERTICES))
    features = torch.randn(VERTICES, FEATURES) + 0.3 * torch.randn(CLASSES, FEATURES)[labels]
    return edges.coalesce().to_sparse_csr().to(device), features.to(device), labels.to(device)


def train(
    aggregate: Callable[[torch.Tensor], torch.Tensor], features: torch.Tensor, labels: torch.Tensor
) -> list[float]:
    torch.manual_seed(1)
    layers = torch.nn.ModuleList([torch.nn.Linear(FEATURES, HIDDEN), torch.nn.Linear(HIDDEN, CLASSES)])
    optimizer = torch.optim.SGD(layers.to(features.device).parameters(), lr=0.5, momentum=0.5)
    losses = []
    for _ in range(EPOCHS):
        hidden = aggregate(layers[0](features)).relu()
        loss = torch.nn.functional.cross_entropy(aggregate(layers[1](hidden)), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> int:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    adjacency, features, labels = make_problem(device)
    ours = train(planned_aggregation(adjacency), features, labels)
    theirs = train(lambda x: torch.sparse.mm(adjacency, x), features, labels)
    gap = max(abs(one - other) for one, other in zip(ours, theirs, strict=True))
    print(f"{device}: the loss fell from {ours[0]:.3f} to {ours[-1]:.3f}, within {gap:.1e} of PyTorch's")
    return 0 if gap < 1e-4 and ours[-1] < ours[0] / 2 else 1


if __name__ == "__main__":
    sys.exit(main())
