"""The benchmark's jobs give their peers' results, and its runner survives those that do not."""

import argparse
import dataclasses
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

pytest.importorskip("torch")

JOBS_FOLDER = Path(__file__).parents[2] / "bench" / "jobs"
TINY = {"scale": 0.002, "seed": 0, "compile": False, "ours_only": True, "backward": False}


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


@pytest.mark.filterwarnings("ignore:Sparse")
def test_every_trained_job_gives_the_gradients_of_its_peer(race):
    from contest import OURS, TrainingContest

    assert len(race.TRAINED) == 9
    for name in race.TRAINED:
        contest = TrainingContest(race.JOBS[name], argparse.Namespace(device="cpu", **TINY))
        contest.prepare()
        assert list(contest.contenders) == [OURS], (name, contest.result.errors)
        _, *gradients = contest.contenders[OURS]()
        assert [each.shape for each in gradients] == [each.shape for each in contest.learned]


def test_a_wrong_gradient_of_a_right_result_is_not_timed(race, monkeypatch):
    from contest import OURS, TrainingContest

    def half_detached(n):
        job = right(n)
        x = job.inputs["x"]
        return dataclasses.replace(job, peers={"eager": lambda: x + x.detach()})

    monkeypatch.setitem(race.LEARNED, half_detached, ("x",))
    contest = TrainingContest(half_detached, argparse.Namespace(device="cpu", **TINY))
    contest.prepare()
    contest.measure()
    assert "wrong result" in contest.result.errors[OURS]
    assert not contest.result.times


def test_the_training_race_prints_its_table(device):
    words = ["--backward", "--no-compile", "--scale", "0.01", "--device", device, "neighbour_max"]
    printed = subprocess.check_output([sys.executable, JOBS_FOLDER / "race.py", *words], text=True)
    titles, _, cells, mean = (line[2:-2].split(" | ") for line in printed.strip().splitlines())
    row = dict(zip(titles, cells, strict=True))
    assert (row["Job"], row["Best peer"]) == ("neighbour_max", "eager")
    assert f"**{row['Speed']}**" in mean
    assert float(row["Plans, MiB"]) > 0
    if device == "cuda":
        assert [peak.split()[0] for peak in row["Peaks, MiB"].split("; ")] == ["eager", "Sparloom"]


@pytest.mark.parametrize("name", ["pair_forces", "simulation"])
def test_a_job_with_nothing_to_learn_is_refused(race, name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["race.py", "--backward", name])
    with pytest.raises(SystemExit):
        race.parse_options()
    assert f"{name} is not raced with --backward" in capsys.readouterr().err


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
