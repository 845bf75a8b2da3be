"""The benchmark's jobs give their peers' results, and its runner survives those that do not."""

import argparse
import dataclasses
import os
import threading
from pathlib import Path

import pytest

pytest.importorskip("torch")

JOBS_FOLDER = Path(__file__).parents[2] / "bench" / "jobs"
TINY = {"scale": 0.002, "seed": 0, "compile": False, "ours_only": True}


@pytest.fixture
def race(monkeypatch):
    monkeypatch.syspath_prepend(JOBS_FOLDER)
    import race

    return race


@pytest.mark.filterwarnings("ignore:Sparse")
def test_every_job_gives_the_result_of_its_peer(race):
    from contest import OURS, Contest

    for name, make in race.JOBS.items():
        contest = Contest(make, argparse.Namespace(device="cpu", **TINY))
        contest.prepare()
        assert list(contest.contenders) == [OURS], (name, contest.result.errors)


def right(n):
    import torch
    from job import Job

    x = torch.rand(n(1000))
    return Job(
        "kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }", {"x": x}, {"eager": lambda: 2 * x}, ()
    )


def wrong(n):
    job = right(n)
    return dataclasses.replace(job, text=job.text.replace("2 *", "3 *"))


def dies(n):
    os._exit(1)


def hangs(n):
    threading.Event().wait()


def test_a_job_that_fails_loses_no_other_result(race):
    options = argparse.Namespace(device="cpu", alive=2, timeout=600, **TINY)
    results = dict(race.race({make.__name__: make for make in (dies, wrong, right)}, options))
    assert results["dies"].errors == {race.OURS: "the process died"}
    assert "wrong result" in results["wrong"].errors[race.OURS]
    assert [name for name, result in results.items() if result.times] == ["right"]


def test_a_job_that_hangs_is_stopped(race):
    options = argparse.Namespace(device="cpu", alive=1, timeout=0, **TINY)
    assert dict(race.race({"hangs": hangs}, options))["hangs"].errors == {race.OURS: "timed out"}
