"""Measures whole runs of the command."""

import os
import subprocess
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float  # of processor time, which other processes disturb less than the clock's
    megabytes: float  # at the peak


def cost_of(*words: str, repeats: int = 3) -> Cost:
    """The least of several runs."""
    costs = []
    for _ in range(repeats):
        process = subprocess.Popen(["sparloom", *words], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), words)
        costs.append(Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6))
    return min(costs)
