"""Comparing runs, the files for other programs, and the Python functions."""

import csv
import json
import re
import shutil
import statistics
from pathlib import Path

import pytest
import torch
from PIL import Image

import gantrain as package
from gantrain.config.location import RunLocation
from gantrain.reporting import advice
from gantrain.reporting.run_summary import RunSummary
from tests.foreign import PEER_FILE
from tests.models import TINY
from tests.released.cases import HERE as RELEASED
from tests.scoring_support import give_scores, score_rows
from tests.support import draw_pictures

FORMULA = "=1+1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, pictures):
    root = tmp_path_factory.mktemp("comparison")
    common = TINY | {"num_train_steps": 0, "num_image_tiles": 1, "cache_dir": root / "cache"}
    common |= {"init_from": "none"}  # Else the seed would not matter yet.
    common |= {"models_dir": root / "runs/checkpoints", "results_dir": root / "runs/samples"}
    for name, own in {"a": {"seed": 1}, FORMULA: {"seed": 2}, "c": {"image_size": 64}}.items():
        package.train(pictures, name=name, **common | own)
    return root / "runs"


@pytest.fixture
def runs(trained):
    """The first two differ only in their seed."""
    shutil.copytree(trained, ".", dirs_exist_ok=True)
    return f"a,{FORMULA},c"


@pytest.fixture
def few(extractor):
    return {"extractor": extractor, "num_images": 6, "num_workers": 0}


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_metrics_compares_runs_on_the_same_reals(runs, gantrain, extractor):
    flags = "--extractor", extractor, "--num-images", 6, "--num-workers", 0
    outcome = gantrain("metrics", "--name", runs, *flags, "--json", "--out", "scores.csv")
    result = json.loads(outcome.out)
    assert [run["name"] for run in result["runs"]] == runs.split(",")
    assert len({(r["data"], r["real_count"], r["fake_count"]) for r in result["runs"]}) == 1
    assert "pictures of c, at 64 px" in outcome.err and "differ only in their seed" in outcome.err

    fds = [run["fd"] for run in result["runs"]]
    (group,) = result["groups"]
    assert len(set(fds)) == 3 and (group["names"], group["seeds"]) == (["a", FORMULA], [1, 2])
    expected = [*fds, statistics.mean(fds[:2]), abs(fds[0] - fds[1]) / 2**0.5]
    rows = read_csv("scores.csv")
    assert [float(row["fd"]) for row in rows] == pytest.approx(expected)
    assert [row["statistic"] for row in rows] == ["", "", "", "mean", "std"]
    assert rows[1]["name"] == f"'{FORMULA}" and score_rows("c")[0]["fd"] == fds[2]
    assert "exists" in gantrain("metrics", "--name", runs, "--out", "scores.csv", status=2).err


def test_runs_on_different_data_need_the_reals_named(runs, few):
    other = draw_pictures(Path("other"), range(20, 24))
    package.train(other, name="d", **TINY, num_train_steps=0, num_image_tiles=1)
    with pytest.raises(package.UsageError, match=r"different data.*`data`"):
        package.score(["a", "d"], **few)
    result = package.score(["a", "d"], data=other, all=True, **few)
    assert [run["checkpoints"][0]["real_count"] for run in result["runs"]] == [4, 4]
    assert result["groups"] == []


def test_score_returns_what_the_command_prints_and_prints_nothing(runs, few, gantrain, capsys):
    capsys.readouterr()
    result = package.score("a", out="scores.json", **few)
    assert capsys.readouterr().out == "" and json.loads(Path("scores.json").read_text()) == result
    flags = "--extractor", few["extractor"], "--num-images", 6, "--num-workers", 0
    assert json.loads(gantrain("metrics", "--name", "a", *flags, "--json").out) == result


def test_the_reports_suffix_decides_its_format(runs, gantrain):
    for name, fd in zip(runs.split(","), (100.0, 300.0, 50.0), strict=True):
        give_scores({0: fd}, name)
    for out in ("cmp.json", "cmp.CSV", "cmp.html"):
        assert "fd 200 ± 141" in gantrain("report", "--name", runs, "--out", out).out
    data = json.loads(Path("cmp.json").read_text())
    assert [run["compared"]["fd"] for run in data["runs"]] == [100, 300, 50]
    assert data["runs"] == json.loads(json.dumps(package.report(runs.split(","))["runs"]))
    assert [round(float(row["fd"])) for row in read_csv("cmp.CSV")] == [100, 300, 50, 200, 141]
    assert re.search(r"200 <span[^>]*>± 141", Path("cmp.html").read_text("utf-8"))

    for out, cure in (("cmp.pdf", ".html, .json or .csv"), ("cmp.json", "exists")):
        assert cure in gantrain("report", "--name", runs, "--out", out, status=2).err
    assert not Path("cmp.pdf").exists()


def test_scores_of_different_methods_get_no_common_mean(runs):
    give_scores({0: 100.0}, "a")
    give_scores({0: 300.0}, FORMULA, fake_count=9)
    result = package.report(["a", FORMULA], out="cmp.csv")
    assert result["groups"] == [] and [row["fd"] for row in read_csv("cmp.csv")] == ["", "300.0"]


def test_every_view_says_that_a_quick_fid_is_not_the_published_one(runs, gantrain):
    give_scores({0: 100.0}, "a", is_fid=True)
    gantrain("report", "--name", "a")
    views = [gantrain("info", "--name", "a").out, Path("samples/a/report.html").read_text("utf-8")]
    for text in views:
        text = re.sub(r'"data:[^"]*"', "", text)
        assert text.count("FID") == text.count("approx. FID") > 0 and "not the fid50k" in text


@pytest.mark.parametrize(
    ("name", "own", "foreign"),
    [("fast", "backbone", "r1_gamma"), ("stylegan2", "r1_gamma", "backbone")],
)
def test_only_the_recipes_own_settings_are_listed_or_advised(name, own, foreign, gantrain):
    shutil.copytree(RELEASED / "format_1/checkpoints" / name, Path("checkpoints", name))
    settings = package.info(name)["settings"]
    assert own in settings and foreign not in settings
    text = gantrain("info", "--name", name).out.replace("-", "_")
    assert own in text and foreign not in text
    assert foreign in json.loads(gantrain("info", "--name", name, "--json").out)["settings"]

    run = RunSummary(RunLocation(name=name))
    run.log = [{"images": 1e6, "discriminator_loss": 0.01, "real_sign": 1, "aug_prob": 0}]
    (problem,) = advice.find_problems(run)
    assert ("`r1_gamma`" in problem.as_dict()["suggestion"]) == (own == "r1_gamma")


def test_import_model_and_fetch_return_what_they_made(extractor, monkeypatch):
    made = package.import_model(PEER_FILE, "theirs")
    assert package.info("theirs")["checkpoint"] == made["checkpoint"]
    assert Path(made["grid"]).is_file()
    monkeypatch.setattr("gantrain.runtime.downloads.from_hub", lambda *_: extractor)
    assert package.fetch(backbone="none", extractor_out="file") == {"extractor": "file"}
    assert Path("file").read_bytes() == extractor.read_bytes()


@pytest.mark.parametrize(
    ("call", "keyword"),
    [
        (lambda: package.score(num_images=1), "`num_images` must be"),
        (lambda: package.score(numimages=8), "`num_images`"),
        (lambda: package.report(["a/b"]), "`name` must be"),
        (lambda: package.info(load_from=-5), "`load_from` must be"),
        (lambda: package.fetch(backbone="none", out="x"), "backbone='none'"),
    ],
)
def test_errors_in_python_name_keywords(call, keyword):
    with pytest.raises(package.UsageError, match=keyword) as error:
        call()
    assert "--" not in str(error.value)


def test_every_export_resolves():
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__


def test_time_lapse_and_the_raw_generator(pictures):
    few = {"num_train_steps": 2, "evaluate_every": 1, "num_image_tiles": 1}
    checkpoint = package.train(pictures, name="mine", **TINY, **few).checkpoint
    assert Image.open(package.time_lapse("run.gif", "mine")).n_frames == 2
    ema, raw = (package.load_generator(checkpoint, raw=raw) for raw in (False, True))
    assert not torch.equal(ema(ema.latents([0])), raw(ema.latents([0])))
