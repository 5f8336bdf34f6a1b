"""Stars and Collect, driven in Chromium."""

import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from tests.models import gap, pixels
from tests.studio.page_support import downloaded, image_pixels
from tests.studio.support import call, decoded, picture, rewrite_header


def unzipped(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_keyboard_stars_pictures_and_collect_hands_them_out(page, visit, studio, add_run):
    model = add_run("a")
    visit("collect")
    expect(page.locator("main")).to_contain_text("Nothing starred yet")
    page.get_by_role("navigation").get_by_role("link", name="Explore").press("Enter")
    page.get_by_role("button", name="Project a photo").press("Tab")
    for key in ("ArrowRight", "s", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".inspector h2")).to_have_text("Seed 2")
    for key in ("s", "Escape"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Seed 2", exact=True)).to_be_focused()
    expect(page.locator(".seeds [aria-pressed=true]")).to_have_count(2)
    page.locator(".seeds .tile").last.scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="Seed 48", exact=True)).to_be_attached()

    page.get_by_role("link", name="Collect").click()
    page.reload()
    video = page.get_by_role("button", name="Video")
    for is_enabled in (False, True):  # A slip can be undone.
        page.get_by_role("button", name="Star Seed 1").click()
        expect(video).to_be_enabled(enabled=is_enabled)
    with zipfile.ZipFile(downloaded(page, page.get_by_role("button", name="Pictures"))) as archive:
        starred = [decoded(archive.read(name)) for name in archive.namelist()]
    assert gap(starred, [picture(studio, model | {"seed": seed}) for seed in (1, 2)]) == 0
    with zipfile.ZipFile(
        downloaded(page, page.get_by_role("button", name="Sprite sheet"))
    ) as archive:
        assert archive.namelist() == ["sprites.png", "sprites.json"]
    page.get_by_text("Options and commands").click()
    page.get_by_role("combobox", name="Video format").select_option("gif")
    assert Image.open(downloaded(page, video)).n_frames > 10
    page.get_by_label("Dismiss").click()
    page.get_by_role("link", name="Seed 2").click()
    expect(page.get_by_label("Star (S)")).to_have_attribute("aria-pressed", "true")


def test_a_tab_downloads_what_it_shows_even_without_checkpoints(page, visit, studio, add_run):
    model = add_run("a", "fast", "conditional")
    rewrite_header("a", classes=["daisy", "../róses", "tulips"])
    first, second = (
        call(studio, "POST", "stars", model | {"seed": n}).json()["id"] for n in (1, 2)
    )
    call(studio, "POST", "latents", model | {"seed": 5, "variation": 1})
    visit("collect")
    expect(page.locator(".caption")).to_have_text(
        ["Seed 1 · ../róses", "Seed 2 · tulips", "Saved picture"]
    )
    on_screen = [image_pixels(image) for image in page.locator(".tile-frame img").all()]

    call(studio, "POST", "stars", model | {"seed": 3})  # as another tab would
    call(studio, "PUT", f"stars/{first}", {"run": "a", "starred": False})
    files = unzipped(downloaded(page, page.get_by_role("button", name="Pictures")))
    assert list(files) == [f"_róses_{first}.png", f"tulips_{second}.png"]
    assert gap(list(map(decoded, files.values())), on_screen) == 0
    page.get_by_text("Options and commands").click()
    expect(page.locator("code").first).to_contain_text("--seeds 1,2")

    shutil.rmtree("checkpoints")
    page.reload()
    expect(page.locator(".group").first).to_contain_text(
        "checkpoint 1 (deleted) · step 3 · 2 pictures"
    )
    expect(page.locator(".latents")).to_contain_text("a · checkpoint 1 (deleted)")
    assert len(unzipped(downloaded(page, page.get_by_role("button", name="Pictures")))) == 2


def test_a_video_of_pixel_art_is_sharp_and_renders_once_across_screens(
    page, visit, studio, add_run, hold_jobs
):
    model = add_run("a", "fast", "pixel_art")
    for seed in (1, 2):
        call(studio, "POST", "stars", model | {"seed": seed})
    visit("collect")
    video, jobs = page.get_by_role("button", name="Video"), page.get_by_role("list", name="Jobs")
    video.dblclick()
    expect(jobs).to_contain_text("5 of 50")
    video.press("Enter")
    page.get_by_role("link", name="Runs").click()
    expect(page.locator(".card")).to_be_visible()
    with page.expect_download() as started:
        hold_jobs.set()
    expect(jobs.get_by_role("listitem")).to_have_text([re.compile("Video of a.*Done")])
    with Image.open(started.value.path()) as file:
        frame, kind = pixels(file.convert("RGB")), file.format
    expected = picture(studio, model | {"seed": 1}).repeat(8, 0).repeat(8, 1)
    assert kind == "WEBP" and gap(frame, expected) == 0


def test_each_option_changes_the_download_and_its_command(page, visit, studio, add_run, gantrain):
    model = add_run("a")
    for seed in (1, 2, 3):
        call(studio, "POST", "stars", model | {"seed": seed})
    visit("collect")
    page.get_by_text("Options and commands").click()
    for name, value in (("Columns", "3"), ("Padding", "2"), ("Seconds", "0.5")):
        page.get_by_label(name).fill(value)
        page.get_by_label(name).blur()
    for name, value in (("Picture format", "JPG"), ("Video format", "GIF"), ("Path", "One way")):
        page.get_by_role("combobox", name=name).select_option(label=value)
    expect(page.locator("code").last).to_contain_text("--one-way")
    for command in page.locator("code").all_inner_texts():
        gantrain(*shlex.split(command)[1:])

    files = unzipped(downloaded(page, page.get_by_role("button", name="Pictures")))
    written = sorted(Path("samples/a").rglob("seed_*.jpg"))
    assert Path(next(iter(files))).suffix == ".jpg" and len(written) == 3
    assert gap(list(map(decoded, files.values())), list(map(pixels, written))) <= 3
    files = unzipped(downloaded(page, page.get_by_role("button", name="Sprite sheet")))
    assert gap(decoded(files["sprites.png"]), pixels("sprites.png")) == 0
    frames = [each["frame"] for each in json.loads(files["sprites.json"])["frames"].values()]
    assert frames[2]["x"] - frames[0]["x"] > 2 * 32 and frames[2]["y"] == frames[0]["y"]
    by_command = Path("morph.gif").read_bytes()
    video = downloaded(page, page.get_by_role("button", name="Video"))
    assert video.read_bytes() == by_command and Image.open(video).n_frames == 10
