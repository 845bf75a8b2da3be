"""--dynamic, which plans for any value of a size."""

import json

import numpy as np
import pytest
from command import EXAMPLES, run, sparloom

SPMM = str(EXAMPLES / "spmm.loom")


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_run_keeps_what_the_size_shapes_out_of_the_constants(target: str) -> None:
    np.save("b.npy", [[1.0, 2], [10, 20], [100, 200]])
    words = ("run", "--target", target, SPMM, "A=m.mtx", "B=b.npy")
    assert sparloom(*words, "--dynamic", "N") == sparloom(*words)


def test_run_passes_on_a_size_that_no_shape_gives() -> None:
    text = "kernel k() -> (y: i64[N * N]) { y[i] = i }"
    assert run("--dynamic", "N", "-e", text, "--size", "N=2") == "y: i64[4] = [0, 1, 2, 3]\n"


def test_explain_and_emit() -> None:
    words = (SPMM, "--target", "cuda", "A=m.mtx", "--size", "N=64")
    assert "Dynamic: N, scheduled for 64" in sparloom("explain", *words, "--dynamic", "N")
    assert json.loads(sparloom("explain", *words, "--json", "--dynamic", "N"))["dynamic"] == ["N"]
    assert json.loads(sparloom("explain", *words, "--json"))["dynamic"] == []
    assert "int N" in sparloom("emit", *words, "--dynamic", "N")
    assert "int N" not in sparloom("emit", *words)
    assert "@dynamic" in sparloom("emit", SPMM, "--dynamic", "N", "--stage", "specialise")


def test_refusals() -> None:
    words = (SPMM, "A=m.mtx", "B=random", "--size", "N=4")
    assert "K cannot be dynamic" in run(*words, "--dynamic", "K", status=1)
    assert "no size named 'T'" in run(*words, "--dynamic", "T", status=1)
    assert "--no-plan" in run(*words, "--dynamic", "N", "--no-plan", status=2)
