"""The canvas of a guided model."""

import base64
import io
from pathlib import Path

import numpy as np
from PIL import Image

from tests.models import gap, pixels
from tests.studio.support import call, get
from tests.support import draw_picture, draw_pictures


def decoded(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def post(studio, path, content, status=200, **query):
    return call(studio, "POST", path, query, status, content=content)


def test_a_drawing_gives_what_the_command_gives_for_its_file(studio, add_run, gantrain):
    run = add_run("bikes", "fast", "guided")
    draw_picture(3, (512, 512), "L").save("guide.png")
    found = post(
        studio, "drawing", Path("guide.png").read_bytes(), **run, seed=5, truncation=0.5
    ).json()["pictures"]
    gantrain(
        "generate",
        "--name",
        "bikes",
        "--guides",
        "guide.png",
        "--seeds",
        "5-8",
        "--trunc-psi",
        0.5,
        "--out",
        "x",
    )
    for seed, url in zip(range(5, 9), found, strict=True):
        assert gap(pixels(decoded(url)), pixels(f"x/guide_seed_{seed}.png")) <= 1


def test_class_numbers_become_colours_that_can_be_painted(studio, train, gantrain):
    draw_pictures(Path("set"), range(2), size=(32, 32))
    Path("maps").mkdir()
    for name in "01":
        Image.fromarray(np.arange(32, dtype="u1").repeat(32).reshape(32, 32) // 11).save(
            f"maps/{name}.png"
        )
    train(1, "--data", "set", "--guides", "maps", "--extractor", "none")
    run, numbers = {"run": "default", "checkpoint": 1}, Path("maps/0.png").read_bytes()
    colours = get(studio, "canvas", run)["colours"]
    shown = post(studio, "canvas", numbers, **run).json()["picture"]
    assert {f"#{bytes(c).hex()}" for _, c in decoded(shown).getcolors()} == set(colours)
    assert len(colours) == 3 and decoded(shown).size == (512, 512)
    decoded(shown).save("saved.png")
    for name in ("saved.png", "maps/0.png"):
        gantrain("generate", "--guides", name, "--seeds", 0, "--out", "out")
    assert gap(pixels("out/saved.png"), pixels("out/0.png")) == 0


def test_a_wrong_file_or_model_is_named(studio, add_run):
    guided, plain = add_run("a", "fast", "guided"), add_run("b")
    assert (
        "notes.txt"
        in post(studio, "canvas", b"hello", 400, **guided, name="notes.txt").json()["message"]
    )
    assert "no canvas" in post(studio, "drawing", b"", 400, **plain, seed=0).json()["message"]


def test_the_results_follow_a_stroke_an_undo_and_a_file(page, visit, add_run):
    def changes(action):
        before = result.get_attribute("src")
        action()
        page.locator(
            f'.results[aria-busy="false"] a:first-child img:not([src="{before}"])'
        ).wait_for()
        return result.get_attribute("src")

    def stroke():
        box = page.locator("canvas").bounding_box()
        page.mouse.move(box["x"] + 50, box["y"] + 50)
        page.mouse.down()
        page.mouse.move(box["x"] + 300, box["y"] + 200)
        page.mouse.up()

    add_run("bikes", "fast", "guided")
    visit("explore")
    page.get_by_role("link", name="Draw").click()
    result = page.get_by_alt_text("Seed 0")
    blank = result.get_attribute("src")
    changes(stroke)
    assert changes(page.get_by_role("button", name="Undo").click) == blank
    draw_picture(3, mode="L").save("guide.png")
    changes(lambda: page.locator("input[type=file]").set_input_files("guide.png"))
