"""`sparloom grad`."""

import numpy as np
import pytest
from command import SPMV, run, sparloom

pytestmark = pytest.mark.usefixtures("folder")
GENERIC = "kernel k<T>(x: T[N]) -> (y: T[N]) { y[i] = x[i] ** 2 }"


def test_what_it_prints_can_be_run():
    text = sparloom("grad", SPMV, "--wrt", "x,A")
    np.save("slope.npy", np.array([1.0, 5, 2]))
    printed = run("-", "A=m.mtx", "x=x.npy", "d_y=slope.npy", stdin=text.encode())
    assert printed == "d_x: f64[3] = [1, 6, 2]\nd_A: f64[3] = [1, 100, 20]\n"
    assert sparloom("grad", SPMV, "--wrt", "x", "--wrt", "A") == text


def test_types_stay_generic_unless_they_are_given():
    assert "k_gradient<T>(x: T[N], d_y: T[N])" in sparloom("grad", "-e", GENERIC, "--wrt", "x")
    assert "k_gradient(x: f16[N], d_y: f16[N])" in sparloom(
        "grad", "-e", GENERIC, "--wrt", "x", "--type", "T=f16"
    )
    assert "'U' is not a type" in sparloom("grad", "-e", GENERIC, "--wrt", "x", "--type", "U=f16", status=1)


def test_a_wrong_command_says_why():
    assert "--wrt is required" in sparloom("grad", SPMV, status=2)
    assert "takes no inputs" in sparloom("grad", SPMV, "--wrt", "x", "x=x.npy", status=2)
    assert "no parameter 'z'" in sparloom("grad", SPMV, "--wrt", "z", status=1)
