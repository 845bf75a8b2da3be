"""Times each job, untuned and with index checks on, beside its fastest peer. Results are checked first.

Each job has a process of its own. A wave of them compiles at once, and then they are timed in turn.
Times are microseconds a call. On a GPU they come from a CUDA graph, but for those with an asterisk.

With --backward, a call is the forward pass and the gradients, and none is from a graph. On a GPU, a peak is
the most that a call takes from PyTorch's allocator. That leaves out plans, and a direct call's workspaces.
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
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from contest import OURS, Result, Time, contend
from job import GROUPS, LEARNED, Maker

for group in ("core", "gnn", "attention", "recommender", "simulation", "products"):
    importlib.import_module(group)
JOBS = {name: make for jobs in GROUPS.values() for name, make in jobs.items()}
TRAINED = [name for name, make in JOBS.items() if make in LEARNED]
MIB = 2**20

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


def cells_of(name: str, result: Result, options: argparse.Namespace) -> dict[str, str]:
    """A job's row of the table, by the columns' titles."""
    on_gpu = options.device == "cuda"

    def shown(taken: Time) -> str:
        is_marked = on_gpu and not options.backward and not taken.from_graph
        return f"{taken.microseconds:,.0f}" + ("*" if is_marked else "")

    peer, speed = best_peer(result), ratio(result)
    cells = {
        "Job": name,
        "Best peer": peer or "",
        "Its time, µs": shown(result.times[peer]) if peer else "",
        "Ours, µs": shown(result.times[OURS]) if OURS in result.times else "failed",
        "Speed": f"{speed:.2f}x" if speed else "",
        "First call, s": f"{result.first_call_seconds:.2f}" if result.first_call_seconds else "",
    }
    if not options.backward:
        return cells | {"Plan, ms": f"{1e3 * result.plan_seconds:.1f}" if result.plan_seconds else ""}
    cells["Plans, MiB"] = f"{result.plan_bytes / MIB:,.1f}" if result.plan_bytes else ""
    if on_gpu:
        cells["Peaks, MiB"] = "; ".join(f"{who} {peak / MIB:,.0f}" for who, peak in result.peak_bytes.items())
    return cells


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def report(results: dict[str, Result], options: argparse.Namespace) -> Iterator[str]:
    blank = dict.fromkeys(cells_of("", Result(), options), "")
    yield table_row(blank)
    yield table_row("---" if title in ("Job", "Best peer") else "---:" for title in blank)
    for group, jobs in GROUPS.items():
        ran = {name: results[name] for name in jobs if name in results}
        yield from (table_row(cells_of(name, result, options).values()) for name, result in ran.items())
        if ratios := [speed for result in ran.values() if (speed := ratio(result))]:
            title = f"**{group}**: geometric mean of {len(ratios)}"
            mean = f"**{statistics.geometric_mean(ratios):.2f}x**"
            yield table_row((blank | {"Job": title, "Speed": mean}).values())
    yield ""
    for name, result in results.items():
        yield from (f"- {name}: {who} failed: {why}" for who, why in result.errors.items())
        yield from (f"- {name}: {warning}" for warning in result.warnings)


def parse_options() -> argparse.Namespace:
    lists = {**GROUPS, "with --backward": TRAINED}
    listed = "\n".join(f"{title}: {' '.join(jobs)}" for title, jobs in lists.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listed, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="jobs or groups; all of them by default")
    add("--backward", action="store_true", help="race a training step: the forward pass and the gradients")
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
    for name in options.names:
        if options.backward and not set(GROUPS.get(name, [name])) & set(TRAINED):
            parser.error(f"{name} is not raced with --backward; --help lists the jobs that are")
    if options.alive < 1:
        parser.error("--alive must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    jobs = {job: JOBS[job] for name in options.names or GROUPS for job in GROUPS.get(name, [name])}
    if options.backward:
        jobs = {name: make for name, make in jobs.items() if name in TRAINED}
    results = {}
    with tempfile.TemporaryDirectory() as empty:
        os.environ["SPARLOOM_CACHE_DIR"] = empty
        # The jobs already fill the cores, so none needs a pool of compilers.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        for name, result in race(jobs, options):
            results[name] = result
            print(table_row(cells_of(name, result, options).values()), file=sys.stderr)
            if options.json:
                rows = {
                    name: dataclasses.asdict(row) | {"speed": ratio(row)} for name, row in results.items()
                }
                options.json.write_text(json.dumps(rows, indent=1))
    print("\n".join(report(results, options)))
    return int(any(OURS not in result.times for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
