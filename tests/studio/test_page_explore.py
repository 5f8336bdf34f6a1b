"""Explore and its projections, driven in Chromium."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.models import gap, pixels
from tests.studio.page_support import downloaded, drop, image_pixels, poll, shown, tile
from tests.studio.support import decoded, picture, png_of
from tests.support import catalog_of, checkpoints_of, draw_picture


def test_exploring_gives_the_picture_of_the_command_on_screen(page, visit, add_run, pictures_of):
    add_run("a", "stylegan2", "conditional")
    visit("explore")
    page.get_by_role("combobox", name="Class").select_option(label="tulips")
    page.get_by_role("slider", name="Truncation").fill("0.9")
    expect(tile(page, 4)).to_have_text("4 · tulips")
    tile(page, 4).click()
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
    expect(command).to_contain_text("--edit 1:+2.5")
    words = "--around 4", "--spread 0.6", "--seeds 2", "--class tulips", "--trunc-psi 0.9"
    assert all(part in command.inner_text() for part in (*words, "--mix-seeds 3"))
    (generated,) = pictures_of(command.inner_text()).values()
    assert gap(shown(stage), generated) == 0
    assert len([url for url in requests if re.search(r"/picture.*edit=1%3A[^&]*\.", url)]) <= 2
    expect(page.locator(".inspector .class")).to_have_text("tulips")
    file = downloaded(page, page.get_by_label("Download as PNG"))
    assert file.name == "tulips_seed_4_variation_2_mix_3.png" and gap(pixels(file), generated) == 0

    expect(page).to_have_url(re.compile(r"edit=1%3A%2B2\.5"))
    page.reload()
    assert gap(shown(stage), generated) == 0
    expect(slider).to_have_value("2.5")
    page.go_back()
    expect(slider).to_have_value("0")
    page.go_back()
    expect(page.locator(".inspector h2").first).to_have_text("Seed 4, variation 2")
    page.get_by_role("tab", name="Variations").click()
    varied = shown(stage)
    page.get_by_role("button", name="More like this").click()
    expect(command).to_contain_text("--latents")
    assert gap(shown(stage), varied) <= 1


def test_each_drag_is_one_step_back(page, visit, add_run):
    add_run("a")
    visit("explore?run=a&seed=1")
    slider = page.get_by_role("slider", name="Spread")
    slider.scroll_into_view_if_needed()
    box, values = slider.bounding_box(), [slider.input_value()]
    for start, end in ((0.3, 0.9), (0.9, 0.5)):
        page.mouse.move(box["x"] + start * box["width"], box["y"] + 16)
        page.mouse.down()
        page.mouse.move(box["x"] + end * box["width"], box["y"] + 16, steps=4)
        page.mouse.up()
        values.append(slider.input_value())
    for _ in range(3):  # A key that is held down repeats.
        page.keyboard.down("ArrowRight")
    page.keyboard.up("ArrowRight")
    assert len({*values, slider.input_value()}) == 4
    for value in reversed(values):
        page.go_back()
        expect(slider).to_have_value(value)
    expect(page.locator(".inspector h2")).to_have_text("Seed 1")


def test_a_replaced_checkpoint_is_never_passed_off_as_the_one_on_screen(
    page, visit, studio, add_run
):
    spec = add_run("a") | {"seed": 1}
    visit("explore?run=a&seed=1")
    old = shown(page.locator(".stage"))
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true, configurable: true })")
    shutil.copy(checkpoints_of("a").path(0), "other")
    Path("other").replace(checkpoints_of("a").path(1))
    page.get_by_label("Star (S)").click()
    expect(page.locator(".toast")).to_contain_text("has been replaced")

    page.evaluate("delete document.hidden")  # Only now does the page hear of it.
    source = page.locator(".stage .picture img").get_attribute("src")
    poll(page)
    expect(page.locator(".stage .picture img")).not_to_have_attribute("src", source)
    new = pixels(downloaded(page, page.get_by_label("Download as PNG")))
    assert gap(shown(page.locator(".stage")), new) == 0 == gap(new, picture(studio, spec))
    assert gap(new, old) > 0


def test_a_projection_goes_on_elsewhere_and_takes_over_nothing(page, visit, add_run, hold_jobs):
    add_run("a")
    visit("explore")
    expect(tile(page, 0)).to_be_visible()
    drop(page, "cat.png", png_of(draw_picture(3)))
    jobs = page.get_by_role("list", name="Jobs")
    expect(jobs).to_contain_text(re.compile("cat.png.*5 of 12"))
    expect(page.get_by_alt_text("The best match so far")).to_be_visible()
    drop(page, "notes.txt", b"no picture")
    expect(page.locator(".toast")).to_contain_text("Cannot use notes.txt")

    page.get_by_role("link", name="Collect").click()
    page.reload()
    expect(jobs).to_contain_text("5 of 12")
    hold_jobs.set()
    expect(page.locator(".latents")).to_contain_text("cat.png")
    jobs.get_by_role("link", name="Open").click()
    expect(page.locator(".inspector h2")).to_have_text("Your photo")
    jobs.get_by_label("Dismiss").click()

    hold_jobs.clear()
    page.get_by_label("Close (Esc)").click()
    drop(page, "dog.png", png_of(draw_picture(4)))
    expect(jobs).to_contain_text("5 of 12")
    tile(page, 1).press("Enter")
    hold_jobs.set()
    expect(jobs).to_contain_text("Done")
    expect(page.locator(".inspector h2")).to_have_text("Seed 1")


def test_an_awaited_photo_opens_and_its_nearest_real_is_found(
    page, visit, train, pictures, extractor
):
    train(0, "--extractor", extractor, "--num-image-tiles", 2, "--mirror", "false")
    visit("explore")
    draw_picture(3).save("photo.png")
    page.locator("input[type=file]").set_input_files("photo.png")
    expect(page.get_by_role("heading", name="Your photo", exact=True)).to_be_visible()
    expect(page.locator(".inspector code")).to_contain_text("--latents")

    page.get_by_role("tab", name="Nearest real").click()
    real, catalog = (
        image_pixels(page.get_by_alt_text("The nearest real picture")),
        catalog_of(pictures),
    )
    assert min(gap(real, catalog.picture(index)) for index in range(len(catalog))) == 0
    expect(page.locator(".nearest")).to_contain_text(re.compile(r"\d\.png"))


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
