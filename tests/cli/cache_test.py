"""The cache on disk, from one process to the next."""

import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import EXAMPLES, PRODUCT, SPARLOOM, SPMV, run, sparloom

INPUTS = ("A=m.mtx", "x=x.npy")


def entries(kind=""):
    """Writing an entry makes a new file, so its number tells a hit from a miss."""
    return {path: path.stat().st_ino for path in Path("cache").glob(f"{kind}*")}


def test_a_second_process_writes_nothing():
    assert run(SPMV, *INPUTS) == PRODUCT
    cold = entries()
    assert entries("module-") and entries("cpu-")
    assert run(SPMV, *INPUTS) == PRODUCT
    assert entries() == cold


@pytest.mark.parametrize("kind", ["module-", "cpu-"])
@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_entry_is_made_again(kind, damage):
    run(SPMV, *INPUTS)
    whole = {path: path.read_bytes() for path in entries(kind)}
    for path, data in whole.items():
        path.write_bytes(damage(data))
    assert run(SPMV, *INPUTS) == PRODUCT
    assert {path: path.read_bytes() for path in entries(kind)} == whole


def test_a_full_folder_stores_nothing():
    assert run(SPMV, *INPUTS, limit=(resource.RLIMIT_FSIZE, 100)) == PRODUCT
    assert not entries()


def test_a_folder_that_cannot_be_made(monkeypatch):
    monkeypatch.setenv("SPARLOOM_CACHE_DIR", "m.mtx/cache")
    assert run(SPMV, *INPUTS) == PRODUCT


def test_eight_cold_processes_at_once():
    words = [SPARLOOM, "run", "--target", "cpu", SPMV, *INPUTS]
    processes = [subprocess.Popen(words, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert [process.communicate()[0] for process in processes] == [PRODUCT] * 8
    shared = entries()
    assert run(SPMV, *INPUTS) == PRODUCT
    assert entries() == shared


def test_each_change_is_a_miss(monkeypatch):
    text = "kernel k(x: f64[K], at: {}[N]) -> (y: f64[N]) {{ y[i] = {} * x[at[i]] }}"
    np.save("at.npy", [2, 0])

    def misses(kind, width, factor, *flags):
        before = len(entries(kind))
        printed = sparloom("run", "-e", text.format(width, factor), "x=x.npy", "at=at.npy", *flags)
        assert printed == f"y: f64[2] = [{100 * factor}, {factor}]\n"
        return len(entries(kind)) > before

    assert misses("cpu-", "i32", 2, "--target=cpu")
    assert not misses("", "i32", 2, "--target=cpu")
    assert misses("cpu-", "i32", 3, "--target=cpu")
    assert misses("cpu-", "i64", 2, "--target=cpu")
    assert misses("cpu-", "i32", 2, "--target=cpu", "--unchecked")
    assert misses("module-", "i32", 2, "--target=sim")
    if " avx2 " in Path("/proc/cpuinfo").read_text():
        monkeypatch.setenv("SPARLOOM_CPU", "sse2")
        assert misses("cpu-", "i32", 2, "--target=cpu")


def test_a_cached_kernel_reports_the_place_in_its_own_file():
    np.save("index.npy", [[77]])
    np.save("src.npy", [[1.0]])
    text = (EXAMPLES / "gather.loom").read_text()
    Path("first.loom").write_text(text)
    Path("second.loom").write_text("\n" + text)
    cold, warm, moved = (
        run(name, "src=src.npy", "index=index.npy", status=1)
        for name in ("first.loom", "first.loom", "second.loom")
    )
    assert cold == warm == moved.replace("second.loom:4:", "first.loom:3:") != moved
