"""The list of runs, one run, and Compare, driven in Chromium."""

import os
import re
import shutil
from pathlib import Path

from playwright.sync_api import expect

from gantrain.inference.sampler import from_uint8
from gantrain.networks.base import Generator
from tests.models import gap, pixels
from tests.scoring_support import give_scores
from tests.studio.page_support import image_pixels, poll, shown, tile
from tests.studio.support import picture, rewrite_header, save_child
from tests.support import checkpoints_of, draw_pictures, needs_posix, saved
from tests.synthetic.conftest import draw_tinted, tinted


@needs_posix
def test_a_training_run_updates_by_itself(page, visit, studio, processes, tiny):
    visit()
    expect(page.locator("main")).to_contain_text("No runs yet")
    expect(page.locator("code")).to_have_text("gantrain --data ./images")

    often = "--log-every", 2, "--evaluate-every", 3, "--save-every", 12, "--num-image-tiles", 2
    flags = "--extractor", "none", "--name", "live", "--max-minutes", 3, "--num-train-steps", 10**8
    training = processes.gantrain(*tiny, *often, *flags)
    card = page.get_by_role("link", name="live")
    expect(card).to_contain_text(re.compile(r"training.*Step \d+.* left"))
    card.click()
    preview, scrubber = page.get_by_alt_text("Samples"), page.get_by_role("slider", name="Time")
    curve = page.get_by_role("img", name="Generator loss").locator("polyline")
    source, points = preview.get_attribute("src"), curve.get_attribute("points")
    expect(preview).not_to_have_attribute("src", source)
    expect(curve).not_to_have_attribute("points", points)
    assert float(page.get_by_role("progressbar").get_attribute("value")) > 1e-3  # of the minutes
    expect(page.locator(".commands")).not_to_contain_text("Train more")

    scrubber.press("Home")
    page.get_by_role("link", name="Explore checkpoint 0").click()
    spec = {"run": "live", "checkpoint": 0, "seed": 0}
    assert gap(shown(tile(page, 0)), picture(studio, spec)) <= 1
    page.go_back()

    training.kill_family()
    os.utime("checkpoints/live/.status.json", (0, 0))  # as after ten seconds
    poll(page)
    expect(page.locator(".badge")).to_have_text("killed")
    expect(page.locator(".facts")).to_contain_text(f"Step {saved('live').header.step:,} is saved")
    expect(page.locator(".commands")).to_contain_text("Train more")
    expect(scrubber).to_have_attribute("aria-valuetext", "Step 0 · checkpoint 0")
    assert gap(image_pixels(preview), pixels("samples/live/model_0.png")) == 0

    shutil.rmtree("checkpoints/live")
    poll(page)
    expect(page.get_by_role("alert")).to_contain_text("moved or deleted")


def test_a_run_that_used_its_minutes_is_finished_and_a_new_one_has_its_own_reals(
    page, visit, train
):
    train(10**6, "--max-minutes", 1e-4, "--extractor", "none", "--num-image-tiles", 2)
    visit("run?run=default&reals=1")
    expect(page.locator(".badge")).to_have_text("finished")
    image = page.locator(".preview img")
    old, source = image_pixels(image), image.get_attribute("src")

    train(0, "--new", "--data", draw_pictures(Path("other"), range(20, 24)), "--num-image-tiles", 2)
    poll(page)
    expect(image).not_to_have_attribute("src", source)
    assert (
        gap(image_pixels(image), pixels("samples/default/reals.png"))
        == 0
        < gap(old, image_pixels(image))
    )


def test_the_warnings_of_real_training_are_shown(page, visit, train, extractor, monkeypatch):
    def always_blue(self, z, *rest):
        return forward(self, z, *rest) * 0 + from_uint8(tinted(1000, 0), z.device)

    forward = Generator.forward
    monkeypatch.setattr(Generator, "forward", always_blue)
    draw_tinted("data", 0, (12, 12), ("blue", "red"))
    scoring = "--extractor", extractor, "--calculate-fid-num-images", 24, "--num-image-tiles", 1
    train(1, "--data", "data", "--conditional", *scoring)
    visit()
    page.get_by_text("2 warnings").click()
    notices = page.locator(".notices")
    expect(notices).to_contain_text(re.compile("have collapsed.*a lower “Learning rate”"))
    expect(notices).to_contain_text(re.compile("A class is not learnt.*red 0%"))
    assert "--" not in notices.inner_text()


def test_a_live_update_keeps_the_readout_and_waits_for_a_click(page, visit, add_run):
    add_run("a")

    def log(*steps):
        with Path("samples/a/log.jsonl").open("a") as file:
            file.writelines(f'{{"step": {s}, "generator_loss": {s + 1}}}\n' for s in steps)
        with page.expect_response(re.compile("/api/run")) as response:
            poll(page)
        response.value.finished()

    Path("samples/a/log.jsonl").write_text("")
    visit("run?run=a")
    expect(page.locator(".badge")).to_be_visible()
    log(100, 500, 1000)
    chart = page.locator(".chart", has_text="Generator loss")
    expect(chart.locator(".readout")).to_have_text("1,001 at step 1,000")
    chart.get_by_role("img").hover(position={"x": 2, "y": 20})
    log(2000)
    expect(chart.locator(".steps span")).to_have_text(["0", "500", "1K", "1.5K", "2K"])
    expect(chart.locator(".readout")).to_have_text("101 at step 100")

    visit()
    page.get_by_role("heading", name="a", exact=True).hover()
    page.mouse.down()
    give_scores({1: 5.0}, "a")  # The card gains a line, and is redrawn.
    log(3000)
    page.wait_for_timeout(100)
    page.mouse.up()
    expect(chart.locator(".readout")).to_have_text("3,001 at step 3,000")


def test_a_score_names_its_checkpoint_and_the_best_is_one_click_away(page, visit, add_run):
    add_run("a"), add_run("b")
    save_child("a", parent=1, step=9)
    give_scores({1: 300.0, 2: 400.0}, "a", fake_count=64)
    give_scores({1: 1837.0}, "b", fake_count=256)
    visit()
    only = page.get_by_role("link", name="fd 1,837 (256 samples)")
    expect(only).to_contain_text(re.compile("^Checkpoint 1, at step 3"))
    page.get_by_role("link", name="Best: checkpoint 1, at step 3 fd 300 (64 samples)").click()
    chooser = page.get_by_role("combobox", name="Checkpoint")
    expect(chooser).to_have_value("1")
    chooser.select_option("2")
    expect(page).to_have_url(re.compile("checkpoint=2"))
    page.get_by_role("button", name="Best").click()
    expect(chooser).to_have_value("1")

    visit("run?run=a")
    expect(page.locator(".chart").first).to_contain_text(re.compile("lower is better.*64 samples"))
    page.get_by_role("link", name="Explore the best").click()
    expect(chooser).to_have_value("1")
    visit("compare?a=a&b=b")
    expect(page.locator("main")).to_contain_text("not comparable")
    page.get_by_role("button", name="Best").click()
    expect(page.locator(".side output").first).to_have_text(
        "1 · step 3 · best · fd 300 (64 samples)"
    )


def test_two_runs_are_compared_on_the_same_seeds_and_class(page, visit, studio, add_run):
    models = add_run("a", "fast", "conditional"), add_run("b", "stylegan2", "conditional")
    rewrite_header("b", classes=["tulips", "daisy", "weeds"])
    give_scores({0: 900.0, 1: 555.0}, "a")
    give_scores({0: 800.0, 1: 444.0}, "b")
    give_scores({0: 80.0, 1: 44.0}, "b", fake_count=500)  # The runs still share a method.
    visit("run?run=a")
    page.get_by_role("link", name="Compare").click()
    readout = page.locator(".readout > span")
    expect(readout).to_have_text(["555 at step 3", "444 at step 3"])
    page.get_by_role("slider", name="Checkpoint").last.press("Home")
    expect(readout).to_have_text(["555 at step 3", "800 at step 0"])
    expect(page.locator("code").last).to_contain_text("--name b --load-from 0 --seeds 0-11")

    page.go_back()
    page.get_by_role("combobox", name="Class").select_option("daisy")
    for index, model in enumerate(models):
        link = page.get_by_role("link", name=f"Seed 2 of {model['run']}")
        expect(link).to_have_text("2 · daisy")
        expected = picture(studio, model | {"seed": 2, "class": index})
        assert gap(shown(link), expected) <= 1
    page.get_by_role("combobox", name="Class").select_option("weeds")
    expect(page.locator(".side").first).to_contain_text("This run has no class “weeds”")


def test_compare_follows_branches_new_checkpoints_and_pruning(page, visit, add_run):
    add_run("a")
    give_scores({0: 900.0, 1: 555.0}, "a")
    visit("compare?a=a&b=a&a_checkpoint=1&b_checkpoint=0")
    labels, readout = page.locator(".side output"), page.locator(".readout > span")
    expect(labels.first).to_contain_text("1 · step 3 · best")

    save_child("a", parent=0, step=2)
    poll(page)
    expect(labels.first).to_contain_text("1 · step 3 · abandoned branch · fd 555")
    slider = page.get_by_role("slider", name="Checkpoint").last
    for label in ("1 · step 3 · abandoned branch", "2 · step 2"):
        slider.press("ArrowRight")
        expect(labels.last).to_contain_text(label)
    expect(readout).to_have_text(["555 at step 3", "not scored"])

    visit("run?run=a")
    page.get_by_role("link", name="checkpoint 1 (step 3)").click()
    expect(page.locator("option:checked").nth(1)).to_have_text("1 · step 3 · abandoned branch")
    visit("compare?a=a&b=a&a_checkpoint=1")
    expect(labels.first).to_contain_text("abandoned")
    checkpoints_of("a").path(1).unlink()
    poll(page)
    expect(labels.first).to_have_text("1 · deleted")
    expect(page.get_by_role("alert")).to_contain_text("no checkpoint 1")
