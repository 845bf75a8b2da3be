"""Checks and times the contenders of one job, in a process that does nothing else."""

import argparse
import contextlib
import dataclasses
import statistics
import time
import warnings
from multiprocessing.connection import Connection
from typing import Any

import torch
from job import BY_HAND, COMPILED, LEARNED, Call, Job, Maker

import sparloom

OURS = "Sparloom"
BATCHES, BATCH_SECONDS, MOST_CALLS_IN_A_BATCH, CALLS_IN_A_GRAPH = 5, 0.01, 50, 5
# A call that takes longer than this is timed once.
SLOW_SECONDS = 0.3
# Beside a call that takes longer than this, the launches that a CUDA graph saves are nothing.
CAPTURED_SECONDS = 0.003
# Scaled sizes are multiples of this, so that they are aligned as the full ones are.
SIZE_STEP = 8
# A gradient is a longer sum than the result, so it may be this many times further off.
GRADIENT_SLACK = 10


@dataclasses.dataclass
class Time:
    microseconds: float
    from_graph: bool


@dataclasses.dataclass
class Result:
    times: dict[str, Time] = dataclasses.field(default_factory=dict)
    # Why a contender has no time.
    errors: dict[str, str] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    # From the text to the first result, with nothing cached, while other jobs are compiling too.
    first_call_seconds: float | None = None
    # Of a second plan, which compiles nothing.
    plan_seconds: float | None = None
    # In training on a GPU: the most that a step takes from PyTorch's allocator, beyond what was held before.
    peak_bytes: dict[str, int] = dataclasses.field(default_factory=dict)
    # In training: what the plans of both passes hold, which is not from that allocator.
    plan_bytes: int | None = None


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def check(got: tuple[Any, ...], want: list[Any], tolerance: float) -> None:
    for ours, right in zip(got[: len(want)], want, strict=True):
        error = float((ours.flatten().double() - right.flatten()).norm() / right.double().norm())
        if not error < tolerance:
            raise ValueError(f"wrong result: the relative error is {error:.2g}")


class Contest:
    def __init__(self, make: Maker, options: argparse.Namespace) -> None:
        self.options = options
        self.on_gpu = options.device == "cuda"
        self.result = Result()
        self.contenders: dict[str, Call] = {}
        if self.on_gpu:
            # The default stream cannot be captured.
            torch.cuda.set_stream(torch.cuda.Stream())
        torch.manual_seed(options.seed)
        with torch.device(options.device):
            self.job: Job = make(lambda size: max(1, int(size * options.scale) // SIZE_STEP) * SIZE_STEP)

    def step(self, call: Call) -> Call:
        """What is checked and timed, given a contender's call."""
        return call

    def prepare(self) -> None:
        """Calls each contender once, and keeps those whose results are right."""
        (first, reference), *others = ((name, self.step(peer)) for name, peer in self.job.peers.items())
        want = [tensor.clone() for tensor in as_tuple(reference())]
        entrants = []
        if not self.options.ours_only:
            self.contenders[first] = reference
            entrants = [(name, peer) for name, peer in others if name != COMPILED or self.options.compile]
        for name, call in [*entrants, (OURS, self.first_call)]:
            try:
                check(as_tuple(call()), want, self.job.tolerance)
                self.contenders[name] = self.call if name == OURS else call
            except Exception as error:
                self.result.errors[name] = f"{type(error).__name__}: {error}"
        if self.on_gpu:
            torch.cuda.empty_cache()

    def measure(self) -> None:
        for name, call in self.contenders.items():
            self.result.times[name] = self.time_of(call)
        if OURS in self.contenders and self.job.constant is not None:
            self.measure_plan()

    def measure_plan(self) -> None:
        self.result.plan_seconds = self.seconds_of_batch(self.plan, 1)

    def plan(self) -> sparloom.Plan:
        return self.kernel.plan(self.job.inputs, constant=list(self.job.constant or ()))

    def first_call(self) -> Any:
        self.wait()
        start = time.perf_counter()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", sparloom.KernelWarning)
            self.kernel = sparloom.compile(self.job.text)
            self.run: sparloom.Kernel | sparloom.Plan = self.kernel
            self.arguments = self.job.inputs
            if self.job.constant is not None:
                self.run = self.plan()
                # A plan fixes the sizes too.
                varying = {parameter.name for parameter in self.kernel.parameters} - set(self.job.constant)
                self.arguments = {name: value for name, value in self.job.inputs.items() if name in varying}
            self.call = self.step(lambda: self.run(**self.arguments))
            outputs = self.call()
            self.run.check()
        self.result.first_call_seconds = time.perf_counter() - start
        self.result.warnings = [str(warning.message) for warning in caught]
        return tuple(self.job.inputs[name] for name in self.job.updated) or outputs

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def seconds_of_batch(self, call: Call, calls: int) -> float:
        self.wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        self.wait()
        return (time.perf_counter() - start) / calls

    def seconds_of(self, call: Call) -> float:
        first = self.seconds_of_batch(call, 1)
        if first > SLOW_SECONDS:
            return first
        calls = max(1, min(MOST_CALLS_IN_A_BATCH, int(BATCH_SECONDS / first)))
        return statistics.median(self.seconds_of_batch(call, calls) for _ in range(BATCHES))

    def time_of(self, call: Call) -> Time:
        seconds = self.seconds_of(call)
        if self.on_gpu and seconds < CAPTURED_SECONDS:
            # A call that waits for the host cannot be captured.
            with contextlib.suppress(RuntimeError, sparloom.Error):
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                    for _ in range(CALLS_IN_A_GRAPH):
                        call()
                return Time(1e6 * min(seconds, self.seconds_of(graph.replay) / CALLS_IN_A_GRAPH), True)
        return Time(1e6 * seconds, False)


class TrainingContest(Contest):
    """Each contender gives the output and then the gradients, through autograd."""

    def __init__(self, make: Maker, options: argparse.Namespace) -> None:
        super().__init__(make, options)
        # The Triton kernels have no backward pass.
        self.job.peers.pop(BY_HAND, None)
        self.job.tolerance *= GRADIENT_SLACK
        self.slope = torch.randn_like(next(iter(self.job.peers.values()))())
        self.learned = [self.job.inputs[name].requires_grad_() for name in LEARNED[make]]

    def step(self, call: Call) -> Call:
        def both_passes() -> tuple[Any, ...]:
            output = call()
            return output.detach(), *torch.autograd.grad(output, self.learned, self.slope)

        return both_passes

    def time_of(self, call: Call) -> Time:
        return Time(1e6 * self.seconds_of(call), from_graph=False)

    def measure(self) -> None:
        super().measure()
        if self.on_gpu:
            self.result.peak_bytes = {name: peak_bytes_of(call) for name, call in self.contenders.items()}

    def measure_plan(self) -> None:
        self.result.plan_bytes = self.run.memory_bytes if isinstance(self.run, sparloom.Plan) else 0


def peak_bytes_of(call: Call) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before)


def contend(make: Maker, options: argparse.Namespace, runner: Connection) -> None:
    """Sends the result so far when it is ready to be timed, waits for its turn, and sends the whole."""
    warnings.simplefilter("ignore")
    try:
        contest = (TrainingContest if options.backward else Contest)(make, options)
        contest.prepare()
        runner.send(contest.result)
        runner.recv()
        contest.measure()
        runner.send(contest.result)
    except Exception as error:
        runner.send(f"{type(error).__name__}: {error}")
