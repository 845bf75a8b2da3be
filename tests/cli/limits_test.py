"""Input that is far too large gets a clear refusal, with little memory. Users' text never becomes code."""

import gzip
import io
import json
import os
import re
import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command import SPMV, run, sparloom

# A sanitizer reserves more addresses than any cap allows.
CAP = None if "-fsanitize" in os.environ.get("CXXFLAGS", "") else (resource.RLIMIT_AS, 1 << 30)
BANNER = "%%MatrixMarket matrix {} real general\n"


def kernel(body, parameters="x: f32[N]"):
    return f"kernel k({parameters}) -> (y: f32[N]) {{\n{body}\n}}"


def nested(heading, depth):
    return "".join(heading.format(level) + " {\n" for level in range(depth)) + "y[0] += x[0]" + "}" * depth


DOUBLINGS = "".join(f"let f{n + 1}[i] = f{n}[i] + f{n}[i]\n" for n in range(60))
KERNELS = {
    "source": (kernel("y[i] = x[i]\n" * 100_000), "1048576"),
    "name": (kernel("y[i] = " + "x" * 100_000), "128"),
    "brackets": (kernel("y[i] = " + "(" * 100_000 + "x[i]" + ")" * 100_000), "256"),
    "negations": (kernel("y[i] = " + "-" * 100_000 + "x[i]"), "256"),
    "chain": (kernel("y[i] = x[i]" + " + 1" * 100_000), "256"),
    "blocks": (kernel(nested("if N > {}", 10_000)), "64"),
    "unrolling": (kernel(nested("for u{} in 0..64 unroll", 8)), "4096"),
    "inlining": (kernel(f"let f0[i] = x[i]\n{DOUBLINGS}y[i] = f60[i]"), "50000"),
    "rank": (kernel("y[i] = 0", f"x: f32[{', '.join('N' * 1000)}]"), "8"),
    "scratch": (kernel("local r: f32[1000000, 1000000]"), "16777216"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_past_a_limit(name):
    text, limit = KERNELS[name]
    Path("k.loom").write_text(text)
    report = sparloom("emit", "k.loom", status=1, limit=CAP)
    assert re.match(rf"k\.loom[:\d]*: error: .*\b{limit}\b", report)
    assert len(report) < 1000


def npy_that_claims(count):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (count,)})
    return file.getvalue() + bytes(8)


def npz_that_claims(count):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", npy_that_claims(count))
    return file.getvalue()


@pytest.mark.parametrize(
    ("word", "contents", "reason"),
    [
        ("A=big.mtx", f"{BANNER.format('coordinate')}3 3 {10**15}\n1 1 1\n".encode(), "ends after 1 of"),
        ("x=big.mtx", f"{BANNER.format('array')}{10**15} 1\n1\n".encode(), "ends after 1 of"),
        ("A=big.smtx", f"3, 3, {10**15}\n0 1 1 {10**15}\n0\n".encode(), "missing"),
        ("x=big.npy", npy_that_claims(10**15), "ends"),
        ("x=big.npz", npz_that_claims(10**15), "ends"),
        ("A=big.mtx", f"{BANNER.format('coordinate')}{10**15} 3 1\n1 1 1\n".encode(), "not enough memory"),
        ("A=big.csv", f"{10**15},0\n".encode(), "not enough memory"),
        ("A=big.csv", f"0,{10**15}\n".encode(), "too large for axis 1"),
        ("A=big.gz", gzip.compress(b"1" * 10**7) * 200, "line is longer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_claims_too_much(word, contents, reason):
    Path(word[2:]).write_bytes(contents)
    report = run(SPMV, word, "x=x.npy" if word.startswith("A") else "A=m.mtx", status=1, limit=CAP)
    assert report.startswith(word[2:])
    assert reason in report


@pytest.mark.skipif(CAP is None, reason="needs a cap on memory")
def test_an_output_larger_than_memory():
    text = "kernel k() -> (y: f64[N]) { y[i] = i }"
    assert "out of memory" in run("-e", text, "--size", f"N={1 << 28}", status=1, limit=CAP)
    assert run(SPMV, "A=m.mtx", "x=x.npy", limit=CAP)


def test_a_full_disk_leaves_the_old_output_whole():
    text = "kernel k() -> (y: f64[N]) { y[i] = i }"
    report = run(
        "-e", text, "--size", "N=9999", "-o", "y=x.npy", status=1, limit=(resource.RLIMIT_FSIZE, 4096)
    )
    assert report.startswith("x.npy: error: cannot write")
    assert np.load("x.npy").tolist() == [1, 10, 100]
    assert not list(Path().glob(".*"))


def test_paths_and_comments_stay_text():
    name = 'a "\n#error path *\\.loom'
    Path(name).write_text(kernel('y[i] = x[i + 1]  # */ "\\\u2028#error comment ??/ \\') + "\n")
    for flags in (), ("--standalone",):
        source = sparloom("emit", name, "--target", "cuda", *flags)
        code = re.sub(r'//.*|"(\\.|[^"\\\n])*"', "", source)
        assert "#error" not in code
        without_macros = re.sub(r"#define SL_(.*\\\n)*", "", source)
        assert not re.search(r"(\\|\?\?/)\s*$", without_macros, re.MULTILINE)
    assert json.loads(sparloom("explain", name, "--json"))["kernel"] == "k"
