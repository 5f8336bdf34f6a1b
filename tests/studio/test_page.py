"""Each screen, driven in Chromium against real runs."""

import os
import re
import shutil
import signal
import threading
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from gantrain.studio.jobs import Job
from tests.browser import fits_the_width
from tests.models import gap, pixels
from tests.scoring_support import give_scores
from tests.studio.support import call, decoded, picture, rewrite_header
from tests.support import PATIENCE_SECONDS, catalog_of, checkpoints_of, draw_picture, needs_posix

PHONE = {"width": 360, "height": 740}
MARKUP = "<img src=x onerror=document.title=1>"
_READ_IMAGE = """async (image) => {
    await image.decode();
    const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight);
    canvas.getContext("2d").drawImage(image, 0, 0);
    return [...new Uint8Array(await (await canvas.convertToBlob()).arrayBuffer())];
}"""


def shown(holder):
    """The pixels of a generated picture, once it has caught up with the controls."""
    expect(holder.locator(".picture.loaded")).to_have_attribute("aria-busy", "false")
    return decoded(bytes(holder.locator(".picture img").evaluate(_READ_IMAGE)))[..., :3]


def downloaded(page, button):
    with page.expect_download() as started:
        button.click()
    started.value.save_as(started.value.suggested_filename)
    return Path(started.value.suggested_filename)


@needs_posix
def test_a_training_run_updates_by_itself(page, visit, studio, processes, tiny):
    visit()
    expect(page.locator("main")).to_contain_text("No runs yet")
    expect(page.locator("code")).to_have_text("gantrain --data ./images")

    often = "--log-every", 2, "--evaluate-every", 3, "--save-every", 12, "--num-image-tiles", 2
    training = processes.gantrain(*tiny, *often, "--extractor", "none", "--name", "live")
    card = page.get_by_role("link", name="live")
    expect(card).to_contain_text(re.compile(r"training.*Step \d+ of [\d,]+.* left"))
    card.click()
    preview, scrubber = page.get_by_alt_text("Samples"), page.get_by_role("slider", name="Time")
    curve = page.get_by_role("img", name="Generator loss").locator("polyline")
    source, points = preview.get_attribute("src"), curve.get_attribute("points")
    expect(preview).not_to_have_attribute("src", source)
    expect(curve).not_to_have_attribute("points", points)

    scrubber.press("Home")
    page.get_by_role("link", name="Explore checkpoint 0").click()
    spec = {"run": "live", "checkpoint": 0, "seed": 0}
    assert (
        gap(shown(page.get_by_role("button", name="Seed 0", exact=True)), picture(studio, spec))
        <= 1
    )
    page.go_back()

    training.popen.send_signal(signal.SIGINT)
    assert "Traceback" not in training.finish(130)
    expect(page.locator(".badge")).to_have_text("stopped")
    expect(scrubber).to_have_attribute("aria-valuetext", "Step 0 · checkpoint 0")
    assert (
        gap(
            decoded(bytes(preview.evaluate(_READ_IMAGE)))[..., :3],
            pixels("samples/live/model_0.png"),
        )
        == 0
    )

    give_scores({checkpoints_of("live").numbers()[-1]: 777.0}, "live", copies=0.9)
    expect(page.locator(".notices")).to_contain_text("90%")
    expect(page.locator(".chart").first).to_contain_text("777")
    shutil.rmtree("checkpoints/live")
    expect(page.get_by_role("alert")).to_contain_text("moved or deleted")


def test_two_runs_are_compared_on_the_same_seeds(page, visit, studio, add_run):
    models = add_run("a"), add_run("b", "stylegan2")
    for name, scores in (("a", {0: 900.0, 1: 555.0}), ("b", {0: 800.0, 1: 444.0})):
        give_scores(scores, name)
    visit("run?run=a")
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".readout b")).to_have_text(["555", "444"])
    page.get_by_role("slider", name="Checkpoint").last.press("Home")
    expect(page.locator("code").last).to_contain_text("--name b --load-from 0 --seeds 0-11")
    for model, number in zip(models, (1, 0), strict=True):
        expected = picture(studio, model | {"checkpoint": number, "seed": 2})
        assert gap(shown(page.get_by_role("link", name=f"Seed 2 of {model['run']}")), expected) <= 1


def test_exploring_gives_the_picture_of_the_command_on_screen(page, visit, add_run, pictures_of):
    add_run("a", "stylegan2", "conditional")
    visit("explore")
    page.get_by_role("combobox", name="Class").select_option(label="tulips")
    page.get_by_role("slider", name="Truncation").fill("0.9")
    page.get_by_role("button", name="Seed 4", exact=True).click()
    page.get_by_role("slider", name="Spread").fill("0.6")
    page.get_by_role("button", name="Variation 2").click()
    page.get_by_role("tab", name="Mix").click()
    page.get_by_role("button", name="Mix with seed 3").click()
    page.get_by_role("tab", name="Directions").click()

    # A fast drag: most positions are skipped, and the last is shown.
    slider, requests = page.get_by_role("slider", name="Direction 1"), []
    slider.wait_for()
    page.on("request", lambda request: requests.append(request.url))
    slider.evaluate(
        """async (input) => {
            for (let value = -29; value <= 25; value++) {
                input.value = value / 10;
                input.dispatchEvent(new Event("input"));
                await Promise.resolve();
            }
        }"""
    )
    stage, command = page.locator(".stage"), page.locator(".inspector code")
    words = "--seeds 2 --class tulips --trunc-psi 0.9 --around 4 --spread 0.6 --mix-seeds 3"
    expect(command).to_contain_text(f"{words} --edit 1:+2.5")
    (generated,) = pictures_of(command.inner_text()).values()
    assert gap(shown(stage), generated) == 0
    assert len([url for url in requests if re.search(r"/picture.*edit=1%3A[^&]*\.", url)]) <= 2
    assert gap(pixels(downloaded(page, page.get_by_label("Download as PNG"))), generated) == 0

    expect(page).to_have_url(re.compile(r"edit=1%3A%2B2\.5"))
    page.reload()
    assert gap(shown(stage), generated) == 0
    expect(slider).to_have_value("2.5")
    page.go_back()
    expect(page.locator(".inspector h2").first).to_have_text("Seed 4, variation 2")
    page.get_by_role("tab", name="Variations").click()
    varied = shown(stage)
    page.get_by_role("button", name="More like this").click()
    expect(command).to_contain_text("--latents")
    assert gap(shown(stage), varied) <= 1


def test_the_keyboard_stars_pictures_and_collect_hands_them_out(page, visit, studio, add_run):
    model = add_run("a")
    visit("collect")
    expect(page.locator("main")).to_contain_text("Nothing starred yet")
    page.get_by_role("navigation").get_by_role("link", name="Explore").press("Enter")
    page.get_by_role("button", name="Project a photo").press("Tab")
    for key in ("ArrowRight", "s", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".inspector h2")).to_have_text("Seed 2")
    assert page.get_by_role("tab", name="Mix").count() == 0
    for key in ("s", "Escape"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Seed 2", exact=True)).to_be_focused()
    expect(page.locator(".seeds [aria-pressed=true]")).to_have_count(2)
    page.locator(".seeds .tile").last.scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="Seed 48", exact=True)).to_be_attached()

    page.get_by_role("link", name="Collect").click()
    page.reload()
    video = page.get_by_role("button", name="Looping video")
    for is_enabled in (False, True):  # A slip can be undone.
        page.get_by_role("button", name="Star Seed 1").click()
        expect(video).to_be_enabled(enabled=is_enabled)
    with zipfile.ZipFile(downloaded(page, page.get_by_role("button", name="PNGs"))) as archive:
        starred = [decoded(archive.read(name)) for name in archive.namelist()]
    assert gap(starred, [picture(studio, model | {"seed": seed}) for seed in (1, 2)]) == 0
    with zipfile.ZipFile(
        downloaded(page, page.get_by_role("button", name="Sprite sheet"))
    ) as archive:
        assert archive.namelist() == ["sprites.png", "sprites.json"]
    page.get_by_role("combobox", name="Video format").select_option("gif")
    assert Image.open(downloaded(page, video)).n_frames > 10
    page.get_by_role("link", name="Seed 2").click()
    expect(page.get_by_label("Star (S)")).to_have_attribute("aria-pressed", "true")


def test_a_dropped_photo_is_projected_and_its_nearest_real_is_found(
    page, visit, train, pictures, extractor, monkeypatch
):
    seen, report = threading.Event(), Job.report

    def report_and_wait(job, **progress):
        report(job, **progress)
        if progress.get("done") == 5:
            seen.wait(PATIENCE_SECONDS)

    monkeypatch.setattr(Job, "report", report_and_wait)
    train(0, "--extractor", extractor, "--num-image-tiles", 2, "--mirror", "false")
    visit("explore")
    Path("notes.txt").write_text("no picture")
    page.locator("input[type=file]").set_input_files("notes.txt")
    expect(page.get_by_role("alert")).to_contain_text("that file")

    draw_picture(3).save("photo.png")
    page.evaluate(
        """(bytes) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "photo.png"));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""",
        list(Path("photo.png").read_bytes()),
    )
    expect(page.locator(".projection")).to_contain_text("Step 5 of 12")
    expect(page.locator(".projection .picture.loaded")).to_be_visible()
    seen.set()
    expect(page.get_by_role("heading", name="Your photo", exact=True)).to_be_visible()
    expect(page.locator(".inspector code")).to_contain_text("--latents")

    page.get_by_role("tab", name="Nearest real").click()
    real = decoded(bytes(page.get_by_alt_text("The nearest real picture").evaluate(_READ_IMAGE)))
    catalog = catalog_of(pictures)
    assert min(gap(real[..., :3], catalog.picture(index)) for index in range(len(catalog))) == 0
    expect(page.locator(".nearest")).to_contain_text(re.compile(r"\d\.png"))


def test_names_stay_text_on_a_phone_in_the_dark(page, visit, studio, add_run):
    name = f"{MARKUP} & #{'long' * 12}" if os.name == "posix" else f"a&amp;b #{'long' * 12}"
    spec = add_run(name, "fast", "conditional") | {"seed": 1}
    rewrite_header(name, classes=[MARKUP, "b", "c"])
    call(studio, "POST", "stars", spec | {"class": 0})
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    visit()

    def check(*texts):
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        assert fits_the_width(page) and page.locator("[onerror]").count() == 0

    check(name)
    page.locator(".card").click()
    check(name, "Explore checkpoint 1")
    page.get_by_role("link", name="Compare").click()
    check(name, "--seeds 0-11")
    page.get_by_role("link", name="Collect").click()
    check(name, "1 picture")
    page.get_by_role("link", name="Seed 1").click()
    check(name, f"--class '{MARKUP}'" if os.name == "posix" else MARKUP)
    expect(page.locator(".stage .picture")).to_be_in_viewport(ratio=1)
    page.get_by_label("Close (Esc)").click()

    expect(page.locator("body")).to_have_css("background-color", "rgb(19, 19, 20)")
    page.get_by_label("Light or dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 245, 244)")


def test_the_page_shows_nothing_until_it_has_had_the_token(page, studio, add_run):
    add_run("private")
    bookmark = f"{studio.base_url}/#/run?run=private"
    page.goto(bookmark)
    expect(page.get_by_role("alert")).to_contain_text("Open the whole address")
    other_tab = page.context.new_page()
    other_tab.goto(f"{studio.base_url}/?{studio.params}")
    expect(other_tab.locator(".card")).to_contain_text("private")
    assert "token" not in other_tab.url and page.context.cookies() == []
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("heading", name="private")).to_be_visible()


def test_failures_say_what_to_do(page, visit, add_run):
    add_run("a")
    path = checkpoints_of("a").path(1)
    path.write_bytes(path.read_bytes()[:-100])
    visit("explore?run=gone")
    expect(page.get_by_role("alert")).to_contain_text("There is no run 'gone'")
    visit("explore?run=a")
    expect(page.get_by_role("alert")).to_contain_text("Choose another of: 0")
    page.get_by_role("combobox", name="Checkpoint").select_option("0")
    page.get_by_role("button", name="Seed 0", exact=True).click()
    page.get_by_role("tab", name="Nearest real").click()
    expect(page.get_by_role("alert")).to_contain_text("gantrain fetch")

    page.route("**/api/**", lambda route: route.abort())
    page.get_by_role("button", name="Shuffle").click()
    expect(page.locator(".toast")).to_contain_text("Start it again")


@pytest.mark.parametrize("switch", ["tileable", "pixel_art"])
def test_tiles_repeat_and_pixel_art_has_hard_edges(page, visit, add_run, switch):
    add_run("a", "fast", switch)
    visit("explore?run=a&seed=1&truncation=1.5")
    stage = page.locator(".stage")
    original = shown(stage)
    page.locator(".stage .picture").evaluate(
        "(box) => (box.style = 'width: 128px; border-radius: 0')"
    )
    on_screen = decoded(stage.locator(".picture").screenshot())[:128, :128, :3]
    if switch == "tileable":
        assert gap(on_screen[4:60, 4:60], on_screen[68:124, 68:124]) <= 1 < on_screen.std()
    else:
        assert (
            gap(on_screen[2::4, 2::4], original) == 0 and gap(on_screen[1::4, 1::4], original) == 0
        )
