"""Times each job, untuned and with index checks on, beside its fastest peer. Results are checked first.

Each job has a process of its own. A wave of them compiles at once, and then they are timed in turn.
Times are microseconds a call. On a GPU they come from a CUDA graph, but for those with an asterisk.
"""

import argparse
import contextlib
import dataclasses
import importlib
import json
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from contest import OURS, Result, Time, contend
from job import GROUPS, Maker

for group in ("core", "gnn", "attention", "recommender", "simulation"):
    importlib.import_module(group)
JOBS = {name: make for jobs in GROUPS.values() for name, make in jobs.items()}

# The server imports PyTorch once for all jobs. It never touches the GPU, so its children can.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch"])


class Worker:
    def __init__(self, make: Maker, options: argparse.Namespace) -> None:
        self.result = Result()
        self.pipe, theirs = PROCESSES.Pipe()
        self.process = PROCESSES.Process(target=contend, args=(make, options, theirs))
        self.process.start()
        theirs.close()

    def hear(self, deadline: float) -> None:
        """Takes the next result. A worker that has none by the deadline is stopped."""
        try:
            message = self.pipe.recv() if self.pipe.poll(max(0, deadline - time.monotonic())) else "timed out"
        except (EOFError, ConnectionError):
            message = "the process died"
        if isinstance(message, Result):
            self.result = message
        else:
            self.result.errors.setdefault(OURS, message)
            self.stop()

    def take_turn(self, seconds: float) -> None:
        if self.pipe.closed:
            return
        # If the process has died, hearing from it says so.
        with contextlib.suppress(ConnectionError):
            self.pipe.send("go")
        self.hear(time.monotonic() + seconds)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def race(jobs: dict[str, Maker], options: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    waves = math.ceil(len(jobs) / options.alive)
    for wave in range(waves):
        workers = {name: Worker(jobs[name], options) for name in list(jobs)[wave::waves]}
        try:
            deadline = time.monotonic() + options.timeout
            for worker in workers.values():
                worker.hear(deadline)
            for name, worker in workers.items():
                worker.take_turn(options.timeout)
                yield name, worker.result
        finally:
            # All are killed before any is waited for, since a GPU is slow to let a process go.
            for worker in workers.values():
                worker.process.kill()
            for worker in workers.values():
                worker.stop()


def best_peer(result: Result) -> str | None:
    peers = [name for name in result.times if name != OURS]
    return min(peers, key=lambda name: result.times[name].microseconds, default=None)


def ratio(result: Result) -> float | None:
    peer = best_peer(result)
    if peer is None or OURS not in result.times:
        return None
    return result.times[peer].microseconds / result.times[OURS].microseconds


def table_row(name: str, result: Result, on_gpu: bool) -> str:
    def shown(taken: Time) -> str:
        return f"{taken.microseconds:,.0f}" + ("*" if on_gpu and not taken.from_graph else "")

    peer, speed = best_peer(result), ratio(result)
    cells = [
        name,
        peer or "",
        shown(result.times[peer]) if peer else "",
        shown(result.times[OURS]) if OURS in result.times else "failed",
        f"{speed:.2f}x" if speed else "",
        f"{result.first_call_seconds:.2f}" if result.first_call_seconds else "",
        f"{1e3 * result.plan_seconds:.1f}" if result.plan_seconds else "",
    ]
    return f"| {' | '.join(cells)} |"


def report(results: dict[str, Result], on_gpu: bool) -> Iterator[str]:
    yield "| Job | Best peer | Its time, µs | Ours, µs | Speed | First call, s | Plan, ms |"
    yield "| --- | --- | ---: | ---: | ---: | ---: | ---: |"
    for group, jobs in GROUPS.items():
        ran = {name: results[name] for name in jobs if name in results}
        yield from (table_row(name, result, on_gpu) for name, result in ran.items())
        if ratios := [speed for result in ran.values() if (speed := ratio(result))]:
            mean = statistics.geometric_mean(ratios)
            yield f"| **{group}**: geometric mean of {len(ratios)} | | | | **{mean:.2f}x** | | |"
    yield ""
    for name, result in results.items():
        yield from (f"- {name}: {who} failed: {why}" for who, why in result.errors.items())
        yield from (f"- {name}: {warning}" for warning in result.warnings)


def parse_options() -> argparse.Namespace:
    listed = "\n".join(f"{group}: {' '.join(jobs)}" for group, jobs in GROUPS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listed, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="jobs or groups; all of them by default")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--scale", type=float, default=1, help="multiplies the sizes; 0.1 suits a CPU")
    add("--seed", type=int, default=0)
    add("--json", type=Path, metavar="FILE", help="also write every time here, after each job")
    add("--no-compile", dest="compile", action="store_false", help="leave torch.compile out")
    add("--ours-only", action="store_true", help="time no peer; the result is still checked")
    add("--alive", type=int, default=os.cpu_count(), metavar="N", help="the most jobs in a wave")
    add("--timeout", type=float, default=180, metavar="SECONDS", help="to compile a wave, or to time a job")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in JOBS and name not in GROUPS]:
        parser.error(f"no job or group is named {unknown[0]}; --help lists them")
    if options.alive < 1:
        parser.error("--alive must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    jobs = {job: JOBS[job] for name in options.names or GROUPS for job in GROUPS.get(name, [name])}
    on_gpu = options.device == "cuda"
    results = {}
    with tempfile.TemporaryDirectory() as empty:
        os.environ["SPARLOOM_CACHE_DIR"] = empty
        # The jobs already fill the cores, so none needs a pool of compilers.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        for name, result in race(jobs, options):
            results[name] = result
            print(table_row(name, result, on_gpu), file=sys.stderr)
            if options.json:
                rows = {
                    name: dataclasses.asdict(row) | {"speed": ratio(row)} for name, row in results.items()
                }
                options.json.write_text(json.dumps(rows, indent=1))
    print("\n".join(report(results, on_gpu)))
    return int(any(OURS not in result.times for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
