import json
from pathlib import Path

import pytest

from benchmarks import gpu_check
from gantrain.doctor.isolation import START_METHOD

CRASH_IN_ONE_PART = """
import os
from benchmarks import gpu_check, speed

def measure(measure=speed.measure, **overrides):
    if overrides["recipe"] == "stylegan2" and overrides.get("deterministic") is False:
        os.abort()
    return measure(**overrides)

speed.measure = measure
raise SystemExit(gpu_check.main(["--dry-run", "--out", "results.json"]))
"""


@pytest.mark.skipif(START_METHOD != "fork", reason="plants a fault by fork")
def test_the_dry_run_records_a_part_that_crashes_and_runs_the_others(processes):
    root = Path(__file__).parents[1]
    output = processes.python("-c", CRASH_IN_ONE_PART, PYTHONPATH=root).finish(1)
    parts = json.loads(Path("results.json").read_text())["parts"]
    failed = [name for name, part in parts.items() if not part["passed"]]
    assert failed == ["speed stylegan2 inexact"], output
    assert "SIGABRT" in parts[failed[0]]["error"]
    assert parts["speed fast compile"]["images_per_second"] > 0
    assert parts["training"]["steps"] == parts["training"]["history"][-1]["step"] == 2
    assert parts["doctor"]["checks"] and "test_devices.py" in parts["tests"]["output"]
    assert gpu_check.speed_table(parts).count("failed") == 1


def test_a_part_is_not_started_after_the_deadline():
    part = gpu_check.Part("late", 10, dict)
    assert not gpu_check.run_part(part, 0, Path("log"))["passed"]


def test_an_eager_speed_is_not_reported_as_that_of_graphs(monkeypatch):
    measured = {"images_per_second": 9, "graphs": "the capture failed"}
    monkeypatch.setattr(gpu_check.speed, "measure", lambda **_: measured)
    result = gpu_check.measure_speed(gpu_check.MODES["graphs"], dry_run=False)
    assert not result["passed"] and "the capture failed" in result["error"]
