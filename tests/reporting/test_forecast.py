from types import SimpleNamespace

from gantrain.config.settings import Settings
from gantrain.loop.callbacks.forecast import Forecast
from gantrain.reporting.forecast import forecast
from gantrain.training.graphs import REPLAYING, WARMING_UP


def test_a_run_of_days_and_a_small_disk_are_told_early(capsys, monkeypatch, pictures):
    files = {"checkpoint_path": pictures / "0.png", "grid_path": pictures / "1.png"}
    forecast(Settings(), step=3, step_seconds=0.05, **files)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 1000}))
    forecast(Settings(), step=3, step_seconds=2, **files)
    warnings = capsys.readouterr().err
    assert all(part in warnings for part in ("3.5 days", "max_minutes=60", "keep_last"))


def test_growth_lengthens_a_run_but_takes_no_saves_from_one_that_the_clock_ends(capsys, pictures):
    def said(slowdown, **settings):
        files = {"checkpoint_path": pictures / "0.png", "grid_path": pictures / "1.png"}
        forecast(Settings(**settings), step=3, step_seconds=0.5, slowdown=slowdown, **files)
        return "".join(capsys.readouterr())

    assert "3.5 days" in said(4) and "days" not in said(1)
    assert said(4, max_minutes=600) == said(1, max_minutes=600)


def test_steps_before_the_graphs_replay_are_not_timed(capsys, pictures):
    callback, file = Forecast(), pictures / "0.png"
    folder = SimpleNamespace(history=SimpleNamespace(grid_path=lambda number: file))
    run = SimpleNamespace(settings=Settings(), step=6, slowdown=1, folder=folder)
    run.checkpoint, run.checkpoint_number = file, 0
    for status, run.step_seconds in [(WARMING_UP, 20)] * 3 + [(REPLAYING, 2)] * 3:
        run.trainer = SimpleNamespace(graph_status=status)
        callback.on_step(run, {})
    assert "3.5 days" in capsys.readouterr().err
