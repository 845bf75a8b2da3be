"""Scheduling for a GPU that is elsewhere, and finding an NVRTC that can compile for it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from command import EXAMPLES, SPARLOOM, SPMV, sparloom

OLDEST, NEXT = (EXAMPLES.parent / f".venv/nvrtc-{version}" for version in ("12.0.76", "12.1.105"))
LIBRARY = "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
VOLTA_PTX = ("emit", SPMV, "--arch", "sm_70", "--stage", "ptx")
SHARED_KIB = {70: 96, 75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}

needs_old_nvrtc = pytest.mark.skipif(
    not (OLDEST.exists() and NEXT.exists()) or "SPARLOOM_NVRTC" in os.environ,
    reason="needs a search among the releases of NVRTC that ./dev test installs",
)


@pytest.mark.parametrize("words", [["explain"], ["emit"], ["emit", "--stage=bind"], ["emit", "--standalone"]])
def test_the_output_says_which_gpu_it_assumed(words):
    assert "Scheduled for: RTX 3080 (sm_86, 68 multi" in sparloom(*words, SPMV, "--arch", "sm_86")
    assert re.search(r"Scheduled for: .* \(sm_\d+", sparloom(*words, SPMV, "--target", "cuda"))


def test_the_source_opens_with_what_it_assumes():
    words = ("emit", str(EXAMPLES / "spmm.loom"), "--arch=sm_90", "--no-plan", "A=random:8", "--size=M=5000")
    opening = sparloom(*words, "--size=K=300", "--size=N=12").split("\n\n")[0].replace("\n//  ", "")
    for text in ("K from 1 to 4096;", "N from 1 to 4096 and a multiple of 4", "32-bit", "B, C aligned to 16"):
        assert text in opening
    stated = {name: int(size) for name, size in re.findall(r"Workspace (\w+): .* which is (\d+)", opening)}
    report = json.loads(sparloom("explain", *words[1:], "--size=K=300", "--size=N=12", "--json"))
    assert stated
    assert stated == {workspace["name"]: workspace["bytes"] for workspace in report["workspaces"]}


@pytest.mark.parametrize("example", ["spmv", "spmm"])
def test_each_batch_of_a_sparse_product_is_written_once(example):
    source = sparloom("emit", str(EXAMPLES / f"{example}.loom"), "--arch=sm_90")
    assert source.count("A_values[") == source.count("= partial_sum[") == 1


def test_a_wrong_architecture():
    assert "sm_70, sm_75, sm_80" in sparloom("emit", SPMV, "--arch", "sm_87", status=2)
    assert "--target cpu" in sparloom("explain", SPMV, "--arch=sm_86", "--target=cpu", status=2)


@pytest.mark.parametrize(("number", "kib"), SHARED_KIB.items())
def test_a_pruned_layer_fits(number, kib):
    layer = (str(EXAMPLES / "spmm.loom"), "A=random:100", "--size=M=1024", "--size=K=1024", "--size=N=8192")
    report = json.loads(sparloom("explain", *layer, f"--arch=sm_{number}", "--json"))
    assert (report["gpu"]["arch"], report["gpu"]["shared_bytes"]) == (f"sm_{number}", kib * 1024)
    assert max(launch["shared_bytes"] for launch in report["launches"]) <= kib * 1024


def test_shared_memory_that_only_some_gpus_have():
    text = """kernel k(x: f32[1]) -> (y: f32[1]) {
      for b in 0..1 bind block.x {
        shared s: f32[30000]
        for t in 0..32 bind thread.x { s[t] = x[0] }
        for t in 0..1 bind thread.x { y[0] = s[31] }
      }
    }"""
    assert "__global__" in sparloom("emit", "-e", text, "--arch=sm_80")
    assert "shared" in sparloom("emit", "-e", text, "--arch=sm_86", status=1)


@needs_old_nvrtc
def test_an_nvrtc_that_does_not_suit_is_named(monkeypatch):
    monkeypatch.setenv("SPARLOOM_NVRTC", str(OLDEST / LIBRARY))
    assert ".target sm_86" in sparloom("emit", SPMV, "--arch=sm_86", "--stage=ptx")
    report = sparloom("emit", SPMV, "--arch=sm_120", "--stage=ptx", status=1)
    assert "NVRTC 12.0 is too old to compile for sm_120" in report


@needs_old_nvrtc
def test_the_choice_of_nvrtc_does_not_follow_what_the_host_has_loaded(monkeypatch):
    packages = Path("venv/lib/python3.12/site-packages")
    packages.parent.mkdir(parents=True)
    packages.symlink_to(OLDEST)
    monkeypatch.setenv("VIRTUAL_ENV", str(Path("venv").resolve()))
    first = sparloom(*VOLTA_PTX)
    assert ".target sm_70" in first
    # PyTorch loads its own copy under the same name.
    monkeypatch.setenv("LD_PRELOAD", str(NEXT / LIBRARY))
    assert sparloom(*VOLTA_PTX) == first
    shutil.rmtree("cache")
    assert "release 12.1" in sparloom(*VOLTA_PTX)


@needs_old_nvrtc
def test_nvrtc_is_found_beside_the_package_that_holds_the_library():
    package = Path("site-packages/sparloom")
    package.mkdir(parents=True)
    Path("site-packages/nvidia").symlink_to(OLDEST / "nvidia")
    (library,) = SPARLOOM.parents[1].glob("lib/libsparloom.so.[0-9].[0-9]")
    (package / library.name).symlink_to(library)
    environment = {"LD_LIBRARY_PATH": str(package.resolve())}
    assert b".target sm_70" in subprocess.check_output([SPARLOOM, *VOLTA_PTX], env=environment)


@pytest.mark.parametrize("words", [["run"], ["run", "--no-plan"], ["bench"], ["emit"], ["explain"]])
def test_a_loop_that_a_gpu_runs_in_order_is_warned_of_once(words):
    text = "kernel k(inout y: f32[N]) { for i in 1..N { y[i] = y[i - 1] * y[i - 1] } }"
    command = [SPARLOOM, *words, "--target=sim", "-e", text, "y=random", "--size=N=100000"]
    assert subprocess.check_output(command, stderr=subprocess.STDOUT).count(b"warning:") == 1
