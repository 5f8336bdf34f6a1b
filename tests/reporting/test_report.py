import base64
import io
import json
import os
import re
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gantrain.config.location import RunLocation
from gantrain.loop.callbacks import report
from gantrain.reporting import advice
from gantrain.reporting.report import write_report
from gantrain.reporting.run_summary import RunSummary
from gantrain.runs.scores import format_score
from gantrain.training.trainer import Trainer
from tests.browser import browser, fits_the_width, page  # noqa: F401
from tests.scoring_support import give_scores, score_rows
from tests.support import needs_posix

REPORT = Path("samples/default/report.html")
# A run's name may hold no angle brackets, but its folders and its data may.
NAME = "a&amp;b 'c' {{7}}"
MARKUP = "<img src=x onerror=document.title=1><script>"


@pytest.fixture
def short_run(train):
    def run(steps, *words):
        often = "--log-every", 1, "--save-every", 1, "--evaluate-every", 1
        return train(steps, *often, "--num-image-tiles", 2, *words)

    return run


@needs_posix
def test_the_report_works_offline_on_a_phone(page, short_run, pictures, extractor):  # noqa: F811
    shutil.copytree(pictures, MARKUP)
    flags = "--name", NAME, "--data", MARKUP, "--results-dir", f"{MARKUP}out"
    scores = "--extractor", extractor, "--calculate-fid-every", 1, "--calculate-fid-num-images", 4
    short_run(2, *flags, *scores)
    short_run(3, *flags, "--disc-load-from", 1)
    url = Path(f"{MARKUP}out", NAME, "report.html").absolute().as_uri()

    errors, requests = [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(url)

    assert page.inner_text("h1") == NAME and page.title().startswith(NAME)
    assert MARKUP in page.inner_text(".settings") and MARKUP in page.inner_text(".commands")
    assert "is the best" in page.inner_text(".status h2")
    assert "still improving" not in page.inner_text("body")
    assert str(datetime.now().year) in page.inner_text("header time")
    assert "fd, on 4 samples" in page.inner_text(".facts")
    yardstick = format_score(score_rows(NAME)[-1]["real_against_real"]["fd"])
    assert f"lower is better. Other real pictures score {yardstick}," in page.inner_text(".meaning")
    assert page.locator(".legend > span").all_inner_texts() == [
        "resumed",
        "swapped the discriminator",
    ]
    assert page.locator(".charts img").count() == 6 and page.locator(".pairs img").count() == 1
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert fits_the_width(page)

    samples = page.get_by_alt_text("Samples", exact=True)
    last = samples.screenshot()
    page.locator("input[type=range]").press("Home")
    assert page.inner_text("output").startswith("Step 0") and samples.screenshot() != last
    assert errors == [] and [r for r in requests if not r.startswith("data:")] == [url]


def test_the_report_is_kept_current_during_the_run(short_run, monkeypatch):
    seen, original = [], Trainer.train

    def train(self, batch, **options):
        caption = f"Step {self.progress.step - 1}"  # A step's grid is in the next update.
        seen.append(REPORT.exists() and caption in REPORT.read_text("utf-8"))
        return original(self, batch, **options)

    monkeypatch.setattr(report, "_TIME_FRACTION", 1e6)
    monkeypatch.setattr(Trainer, "train", train)
    short_run(3)
    assert seen == [False, True, True]


def test_a_truncated_log_and_missing_previews_give_a_partial_report(short_run, gantrain):
    short_run(3)
    log = REPORT.with_name("log.jsonl")
    log.write_bytes(log.read_bytes()[:-20])
    for path in REPORT.parent.glob("*.png"):
        path.write_bytes(path.read_bytes()[:50])
    gantrain("report")
    text = REPORT.read_text("utf-8")
    assert "no previews yet" in text and "svg+xml" in text

    shutil.rmtree("samples")
    assert "No checkpoint has a score yet" in gantrain("report").out
    assert "too short to plot" in REPORT.read_text("utf-8")


def test_a_missing_run_and_a_users_file_are_refused(short_run, gantrain):
    assert "Train first" in gantrain("report", status=2).err
    short_run(0)
    assert "default" in gantrain("report", "--name", "default,other", status=2).err
    Path("mine.html").write_text("mine")
    assert "--out" in gantrain("report", "--out", "mine.html", status=2).err
    assert Path("mine.html").read_text() == "mine"
    gantrain("report", "--out", "new.html")
    assert "No checkpoint has a score yet" in Path("new.html").read_text("utf-8")


def test_a_lone_score_is_not_called_the_best(short_run, gantrain):
    short_run(1)
    give_scores({1: 1837.0})
    printed = gantrain("report").out + gantrain("info").out
    assert "Only checkpoint 1" in printed and printed.count("fd 1,837 (8 samples)") == 2
    body = re.sub(r'"data:[^"]*"', "", REPORT.read_text("utf-8").partition("<body>")[2])
    assert "best" not in printed + body


def test_only_a_run_that_trains_is_still_improving_and_is_not_told_to_train(short_run):
    short_run(1)
    give_scores({0: 20.0, 1: 10.0})
    live, ended = (advice.status(RunSummary(RunLocation(), is_training=x)) for x in (True, False))
    assert "still improving" in live.headline and "Train more" not in live.commands
    assert "still improving" not in ended.headline and "Train more" in ended.commands


def test_the_report_names_files_and_not_their_paths(short_run, pictures, backbone, gantrain):
    data = shutil.copytree(pictures, Path("alice/holiday")).absolute()
    short_run(0, "--name", "first", "--backbone", backbone)
    source = Path("checkpoints/first/model_0.safetensors").absolute()
    folders = "--models-dir", Path("models").absolute(), "--backbone", backbone
    short_run(0, "--data", data, "--init-from", source, *folders)
    text = REPORT.read_text("utf-8")
    assert "pictures in holiday" in text and backbone.name in text and source.name in text
    assert "alice" not in text and str(backbone.parents[1]) not in text


def test_a_name_may_look_like_a_list(short_run, gantrain):
    short_run(0, "--name", "v1., final")
    assert "v1., final" in gantrain("report", "--name", "v1., final").out


def test_runs_are_compared(short_run, gantrain):
    for name, rate, fd in (("a", 0.001, 777.0), ("b", 0.002, 555.0)):
        short_run(1, "--name", name, "--learning-rate", rate)
        give_scores({1: fd}, name)
    gantrain("report", "--name", "a,b")
    text = Path("samples/a_against_b.html").read_text("utf-8")
    best_row = text.split('<tr class="best">')[1].split("</tr>")[0]
    assert "555" in best_row and "777" in text
    assert text.count('class="differs"') == 1 and "--learning-rate" in text.split('"differs"')[1]


def test_an_open_report_is_written_in_place_where_it_cannot_be_replaced(
    short_run, gantrain, monkeypatch
):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    short_run(0)
    give_scores({0: 777.0})
    monkeypatch.setattr(Path, "replace", refuse)  # as Windows does
    gantrain("report")
    assert "777" in REPORT.read_text("utf-8") and not list(REPORT.parent.glob("*.partial"))


def test_pixel_art_is_shown_lossless_and_with_hard_edges(short_run):
    short_run(0)
    colours = np.array([[255, 0, 0], [0, 0, 255]], np.uint8)
    sprites = colours[np.random.default_rng(0).integers(0, 2, (64, 128))]
    large = Image.fromarray(sprites).resize((2560, 1280), Image.Resampling.NEAREST)
    large.save(REPORT.with_name("model_0.png"), compress_level=1)
    run = RunSummary(RunLocation())
    run.settings["pixel_art"] = True
    write_report([run], REPORT)

    text = REPORT.read_text("utf-8")
    encoded = re.search(r'class="grid pixel-art" src="data:image/png;base64,([^"]+)"', text)[1]
    shown = Image.open(io.BytesIO(base64.b64decode(encoded)))
    assert shown.width < 2048 and "image/jpeg" not in text
    assert {colour for _, colour in shown.getcolors()} == {(255, 0, 0), (0, 0, 255)}


def test_the_report_of_a_very_long_run_stays_under_20_mb(short_run, gantrain):
    short_run(1)
    noise = np.random.default_rng(0).integers(0, 256, (800, 800, 3), np.uint8)
    Image.fromarray(noise).save("noise.png", compress_level=0)
    for step in range(2, 300):
        os.link("noise.png", REPORT.with_name(f"step_{step}.png"))
    rows = ({"step": n, "images": n, "generator_loss": n % 7} for n in range(2, 50_000))
    REPORT.with_name("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    gantrain("report")
    assert 5e6 < REPORT.stat().st_size < 20e6 and "Step 299" in REPORT.read_text("utf-8")
