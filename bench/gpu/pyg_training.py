"""Times a training step of three-layer networks, with sparloom.pyg's layers and with PyG's.

One table is for a whole power-law graph, and one for mini-batches that are sampled from it. Each contender's
first loss and gradients are checked against eager PyG's. Each row of a table has a process of its own. A wave
of them compiles at once, and then they are timed in turn.
"""

import argparse
import contextlib
import dataclasses
import gc
import itertools
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torch_geometric
from torch import Tensor
from torch_peers import power_law

import sparloom
import sparloom.pyg

VERTICES, ENTRIES, WIDTH, HEADS, CLASSES = 170_000, 2_300_000, 128, 8, 40
# A loader's batches all differ in size, so there are more than a kernel remembers.
SEEDS, FAN_OUTS, BATCHES = 1024, (15, 10, 5), 20
# A graph has its plans from the second step on.
WARM_STEPS, ROUNDS, ROUND_SECONDS = 3, 5, 0.05
# On the norm of the error, relative to the result's. A ReLU near zero may fall either way.
TOLERANCE = 5e-3
# The first GIN has one linear map in each layer, as the others do. The second has two.
WITH_SPARSE_PATH = ("GCNConv", "SAGEConv", "GINConv", "GINConv+MLP")
LAYERS = (*WITH_SPARSE_PATH, "GATConv", "GATv2Conv", "TransformerConv")
WHOLE = "whole"
TITLES = {WHOLE: "The whole graph", "sampled": "Mini-batches, of which the first has"}
EAGER, COMPILED, SPARSE, OURS, OURS_COMPILED = CONTENDERS = (
    "PyG",
    "PyG compiled",
    "PyG sparse",
    "Sparloom",
    "Sparloom compiled",
)


class Batch(NamedTuple):
    x: Tensor
    edges: Tensor
    labels: Tensor  # of the first vertices


class Network(torch.nn.Module):
    def __init__(self, package: Any, name: str, cached: bool) -> None:
        super().__init__()
        kind = getattr(package, name.removesuffix("+MLP"))

        def layer(width: int, heads: int) -> Any:
            if name == "GINConv":
                return kind(torch.nn.Linear(WIDTH, width))
            if name == "GINConv+MLP":
                return kind(torch_geometric.nn.MLP([WIDTH, WIDTH, width], norm=None))
            if name in WITH_SPARSE_PATH:
                return kind(WIDTH, width, **{"cached": cached} if name == "GCNConv" else {})
            return kind(WIDTH, width // heads, heads=heads)

        self.layers = torch.nn.ModuleList([layer(WIDTH, HEADS), layer(WIDTH, HEADS), layer(CLASSES, 1)])

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer(x, edges).relu()
        return self.layers[-1](x, edges)


def whole_graph(scale: float) -> Batch:
    """With no self loops, which PyG's two paths treat differently."""
    vertices = max(2, int(VERTICES * scale))
    edges = torch.stack([torch.from_numpy(ends) for ends in power_law(vertices, int(ENTRIES * scale))])
    return Batch(
        torch.randn(vertices, WIDTH), edges[:, edges[0] != edges[1]], torch.randint(CLASSES, (vertices,))
    )


def sampled(graph: Batch, seeds: int) -> Batch:
    """As PyG's NeighborLoader lays one out: the seeds come first, and edges point towards them."""
    starts = torch.searchsorted(graph.edges[0].contiguous(), torch.arange(len(graph.x) + 1))
    vertices = frontier = torch.randperm(len(graph.x))[:seeds]
    hops = []
    for fan_out in FAN_OUTS:
        degrees = starts[frontier + 1] - starts[frontier]
        places = starts[frontier, None] + (torch.rand(len(frontier), fan_out) * degrees[:, None]).long()
        hops.append(graph.edges[:, places[degrees > 0].unique()].flip(0))
        reached = hops[-1][0].unique()
        frontier = reached[~torch.isin(reached, vertices)]
        vertices = torch.cat([vertices, frontier])
    numbers = torch.empty(len(graph.x), dtype=torch.int64).index_put((vertices,), torch.arange(len(vertices)))
    return Batch(graph.x[vertices], numbers[torch.cat(hops, 1)], graph.labels[vertices[:seeds]])


class Training:
    """One contender's model, and the batches that it takes in turn."""

    def __init__(self, contender: str, name: str, batches: list[Batch], state: dict[str, Tensor]) -> None:
        is_ours, self.stays = contender in (OURS, OURS_COMPILED), len(batches) == 1
        # PyG at its best normalises a graph that stays only once.
        self.model = Network(
            sparloom.pyg if is_ours else torch_geometric.nn, name, self.stays and not is_ours
        )
        self.model.load_state_dict(state)
        self.model.to(batches[0].x.device)
        if contender == SPARSE:
            (x, edges, labels), to_csr = batches[0], torch_geometric.utils.to_torch_csr_tensor
            batches = [Batch(x, to_csr(edges.flip(0), size=len(x)), labels)]
        if contender in (COMPILED, OURS_COMPILED):
            if self.stays:
                with torch.no_grad():  # fills PyG's cache, which would break the graph
                    self.model(*batches[0][:2])
            self.model.compile(dynamic=not self.stays)
        self.optimizer = torch.optim.Adam(self.model.parameters(), fused=True)
        self.batches = itertools.cycle(batches)

    def step(self) -> Tensor:
        x, edges, labels = next(self.batches)
        self.optimizer.zero_grad()
        # A loader gives a new tensor each time.
        loss = F.cross_entropy(self.model(x, edges if self.stays else edges.clone())[: len(labels)], labels)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def first_results(self) -> list[Tensor]:
        return [self.step(), torch.cat([each.grad.flatten() for each in self.model.parameters()])]


def seconds_of(step: Callable[[], object], count: int, device: str) -> float:
    wait = getattr(torch, device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return (time.perf_counter() - start) / count


def peak_bytes(work: Callable[[], object], device: str) -> int:
    """The most that the work has from PyTorch at once, and all that plans hold when it ends."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        peak = torch.cuda.max_memory_allocated() - before
    else:
        with torch.profiler.profile(profile_memory=True) as profile:
            work()
        events = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
        peak = max(
            itertools.accumulate(each.nbytes() for each in sorted(events, key=lambda at: at.start_ns()))
        )
    return int(peak) + sum(each.memory_bytes for each in gc.get_objects() if type(each) is sparloom.Plan)


class Row(NamedTuple):
    table: str
    layer: str

    def contenders(self, options: argparse.Namespace) -> list[str]:
        has_sparse_path = self.table == WHOLE and self.layer in WITH_SPARSE_PATH
        runs = {COMPILED: options.compile, SPARSE: has_sparse_path, OURS_COMPILED: options.compile_ours}
        return [each for each in CONTENDERS if runs.get(each, True)]


@dataclasses.dataclass
class Result:
    inputs: str
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    # On a GPU, PyTorch otherwise runs the backward pass on a thread of its own.
    seconds_on_one_thread: dict[str, float] = dataclasses.field(default_factory=dict)
    peaks: dict[str, int] = dataclasses.field(default_factory=dict)
    errors: dict[str, str] = dataclasses.field(default_factory=dict)


class Race:
    def __init__(self, row: Row, options: argparse.Namespace) -> None:
        torch.manual_seed(0)
        graph, seeds = whole_graph(options.scale), max(1, int(SEEDS * options.scale))
        self.on_host = [graph] if row.table == WHOLE else [sampled(graph, seeds) for _ in range(BATCHES)]
        self.name, self.device = row.layer, options.device
        self.state = Network(torch_geometric.nn, self.name, False).state_dict()
        first = self.on_host[0]
        self.result = Result(f"{len(first.x):,} vertices, {first.edges.shape[1]:,} edges")
        self.reference, self.trainings = list[Tensor](), dict[str, Training]()
        for contender in row.contenders(options):
            with self.attempt(contender):
                if contender in (EAGER, OURS) and row.table == WHOLE:
                    self.result.peaks[contender] = peak_bytes(partial(self.warm_up, contender), self.device)
                else:
                    self.warm_up(contender)

    @contextlib.contextmanager
    def attempt(self, contender: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The other contenders still run.
            self.result.errors[contender] = f"{type(error).__name__}: {error}"
        gc.collect()
        torch.cuda.empty_cache()  # The other processes need the room.

    def warm_up(self, contender: str) -> None:
        # Each has its own copies, which count in its peak and have their own plans.
        batches = [Batch(*(each.to(self.device, copy=True) for each in batch)) for batch in self.on_host]
        training = Training(contender, self.name, batches, self.state)
        self.check(contender, training.first_results())
        for _ in range(max(WARM_STEPS, len(batches)) - 1):
            training.step()
        self.trainings[contender] = training

    def time(self) -> Result:
        turn, counts = len(self.on_host), dict[str, int]()
        for contender, training in self.trainings.items():
            with self.attempt(contender):
                seconds_of(training.step, turn, self.device)  # fills the allocator's cache again
                seconds = seconds_of(training.step, turn, self.device)
                counts[contender] = turn * max(1, int(ROUND_SECONDS / turn / seconds))
        self.result.seconds = self.medians(counts)
        if self.device == "cuda":
            with torch.autograd.set_multithreading_enabled(False):
                self.result.seconds_on_one_thread = self.medians(counts)
        torch.cuda.empty_cache()
        return self.result

    def medians(self, counts: dict[str, int]) -> dict[str, float]:
        """The contenders take turns, since the host's speed drifts. A first round fills the caches."""
        rounds = [
            {who: seconds_of(self.trainings[who].step, count, self.device) for who, count in counts.items()}
            for _ in range(1 + ROUNDS)
        ]
        return {who: statistics.median(times[who] for times in rounds[1:]) for who in counts}

    def check(self, contender: str, results: list[Tensor]) -> None:
        if contender == EAGER:
            self.reference = results
        if not self.reference:
            raise ValueError("eager PyG gave no result to check it against")
        for got, right in zip(results, self.reference, strict=True):
            if not (error := float((got - right).norm() / right.norm())) < TOLERANCE:
                raise ValueError(f"wrong result: the relative error is {error:.2g}")


_races: list[Race] = []  # the one of this process


def prepare(row: Row, options: argparse.Namespace) -> None:
    warnings.filterwarnings("ignore", "Sparse")
    if options.device == "cuda":
        torch.set_num_threads(1)
    _races.append(Race(row, options))


def take_turn() -> Result:
    return _races[0].time()


def race(rows: list[Row], options: argparse.Namespace) -> Iterator[tuple[Row, Result]]:
    spawning = multiprocessing.get_context("spawn")
    for first in range(0, len(rows), options.alive):
        # None ends before all are timed, since a GPU is slow to let a process go.
        with contextlib.ExitStack() as alive:
            wave = rows[first : first + options.alive]
            workers = {row: alive.enter_context(ProcessPoolExecutor(1, spawning)) for row in wave}
            for prepared in [worker.submit(prepare, row, options) for row, worker in workers.items()]:
                prepared.result()
            for row, worker in workers.items():
                result = worker.submit(take_turn).result()
                print(*row, result, file=sys.stderr, flush=True)
                yield row, result
            for worker in workers.values():
                worker.shutdown(wait=False)


def table(results: dict[str, Result]) -> Iterator[str]:
    contenders = [each for each in CONTENDERS if any(each in result.seconds for result in results.values())]
    has_peaks = any(result.peaks for result in results.values())
    heads = ["Layer", *(f"{each}, ms" for each in contenders), "Sparloom over the best PyG"]
    heads += ["PyG's peak, MB", "Sparloom's", "Share"] * has_peaks
    yield f"| {' | '.join(heads)} |"
    yield "| --- |" + " ---: |" * (len(heads) - 1)
    for name, result in results.items():
        seconds, peaks = result.seconds, result.peaks
        peers = [seconds[each] for each in (EAGER, COMPILED, SPARSE) if each in seconds]
        cells = [name, *(f"{1e3 * seconds[each]:.2f}" if each in seconds else "" for each in contenders)]
        cells.append(f"{min(peers) / seconds[OURS]:.2f}x" if peers and OURS in seconds else "")
        if len(peaks) == 2:
            cells += [f"{peaks[each] / 1e6:,.0f}" for each in (EAGER, OURS)]
            cells.append(f"{peaks[OURS] / peaks[EAGER]:.2f}")
        yield f"| {' | '.join(cells)} |"
    for name, result in results.items():
        yield from (f"- {name}: {who} failed: {why}" for who, why in result.errors.items())


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("layers", nargs="*", metavar="LAYER", help=f"{', '.join(LAYERS)}; all by default")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--scale", type=float, default=1, help="multiplies the graph and the seeds; 0.05 suits a CPU")
    add("--only", choices=list(TITLES), help="one of the tables")
    add("--no-compile", dest="compile", action="store_false", help="leave compiled PyG out")
    add("--compile-ours", action="store_true", help="also time Sparloom's layers under torch.compile")
    add("--alive", type=int, default=os.cpu_count(), metavar="N", help="the most processes in a wave")
    options = parser.parse_args(arguments)
    if options.alive < 1:
        parser.error("--alive must be at least 1")
    if unknown := [name for name in options.layers if name not in LAYERS]:
        parser.error(f"no layer is named {unknown[0]}; --help lists them")
    # The rows already fill the cores, so none needs a pool of compilers.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    device = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    print(f"PyTorch {torch.__version__} and PyG {torch_geometric.__version__} on {device}\n")
    tables = [options.only] if options.only else list(TITLES)
    results = dict(race([Row(each, layer) for each in tables for layer in options.layers or LAYERS], options))
    for each in tables:
        own = {row.layer: result for row, result in results.items() if row.table == each}
        print(f"{TITLES[each]}: {next(iter(own.values())).inputs}", "", *table(own), "", sep="\n")
        if options.device == "cuda":
            alone = {layer: Result("", result.seconds_on_one_thread) for layer, result in own.items()}
            print("The same, with the backward pass on the caller's thread", "", *table(alone), "", sep="\n")
    return int(any(result.errors for result in results.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
