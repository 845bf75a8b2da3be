"""Trains a two-layer graph attention network on a graph that no rank holds whole.

    torchrun --nproc-per-node 4 examples/distributed_gat.py

Each rank takes a GPU if PyTorch has any, and else they share the CPU.
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import sparloom
import sparloom.distributed

VERTICES, NEIGHBOURS, CLASSES, FEATURES, HEADS, EPOCHS = 4000, 8, 4, 16, 2, 30


class Attention(torch.nn.Module):
    def __init__(self, graph: sparloom.distributed.Matrix) -> None:
        super().__init__()
        self.graph = graph
        # DistributedDataParallel reduces every weight's gradient.
        kernel = sparloom.load(Path(__file__).with_name("gat.loom"))
        self.attend = sparloom.distributed.Kernel(kernel, sum_gradients=False)
        self.project = torch.nn.Linear(FEATURES, FEATURES)
        self.score = torch.nn.Linear(FEATURES // HEADS, 2, bias=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        x = self.project(features).unflatten(1, (HEADS, -1))
        left, right = self.score(x).unbind(2)
        return self.attend(A=self.graph, left=left, right=right, X=x).flatten(1).relu()


def load_graph(device: torch.device) -> sparloom.distributed.Matrix:
    """Each rank makes a share of the edges, as it would read one file of many. Most join near vertices."""
    rows = torch.arange(dist.get_rank(), VERTICES, dist.get_world_size()).repeat(NEIGHBOURS)
    columns = (rows + 50 * torch.randn(len(rows))).long() % VERTICES
    return sparloom.distributed.split(rows.to(device), columns.to(device), (VERTICES, VERTICES))


def train(device: torch.device) -> list[float]:
    torch.manual_seed(dist.get_rank())
    graph = load_graph(device)
    labels = graph.own_rows * CLASSES // VERTICES
    features = torch.randn(len(labels), FEATURES, device=device) + torch.eye(FEATURES, device=device)[labels]
    layers = torch.nn.Sequential(Attention(graph), Attention(graph), torch.nn.Linear(FEATURES, CLASSES))
    model = torch.nn.parallel.DistributedDataParallel(layers.to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    losses = []
    for _ in range(EPOCHS):
        loss = torch.nn.functional.cross_entropy(model(features), labels, reduction="sum") / VERTICES
        optimizer.zero_grad()
        # DistributedDataParallel takes the mean over the ranks, and the loss is their sum.
        (loss * dist.get_world_size()).backward()
        optimizer.step()
        dist.all_reduce(total := loss.detach())
        losses.append(total.item())
    return losses


def main() -> int:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("gloo" if device.type == "cpu" else "cpu:gloo,cuda:nccl")
    losses = train(device)
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks: the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
    dist.destroy_process_group()
    return 0 if losses[-1] < losses[0] / 2 else 1


if __name__ == "__main__":
    sys.exit(main())
