import base64
import gzip
import hashlib
import io
import json
import re
import shutil
import tarfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from gantrain.errors import GantrainError, UsageError
from gantrain.inference import web
from gantrain.inference.pictures import to_image
from gantrain.inference.sampler import postprocess, to_uint8
from gantrain.inference.web import runtime
from tests.browser import browser, fits_the_width, page, skip_or_fail_in_ci  # noqa: F401
from tests.models import gap, pixels

# ruff: noqa: F811 (the `page` fixture is imported)

PACKAGE = Path(__file__).parents[2] / "build" / runtime.ARCHIVE_NAME


@contextmanager
def hosting(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=Path(folder).absolute())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def export(gantrain):
    pytest.importorskip("onnxscript")
    if not PACKAGE.is_file():
        skip_or_fail_in_ci(f"needs {PACKAGE.name} in build/, which `make test` fetches with npm")
    shutil.copy(PACKAGE, ".")
    return lambda *flags: gantrain("export", "--format", "web", "--out", "demo", *flags)


@pytest.fixture
def generated(gantrain):
    def generate(*flags):
        shutil.rmtree("generated", ignore_errors=True)
        gantrain("generate", *flags, "--out", "generated")
        (path,) = Path("generated").iterdir()
        return pixels(path)

    return generate


def on_canvas(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    url = page.locator("#picture").evaluate("(canvas) => canvas.toDataURL()")
    return pixels(io.BytesIO(base64.b64decode(url.partition(",")[2])))[..., :3]


def test_the_page_gives_pythons_pictures_hosted_and_from_disk(page, export, generated, model):
    name = "a&amp;b {{7}}"
    shutil.copytree(model("fast", "conditional").parent, f"checkpoints/{name}")
    run = "--name", name, "--models-dir", Path("checkpoints").absolute()
    export(*run, "--trunc-psi", 0.72)
    page.goto(Path("demo/index.html").absolute().as_uri() + "#seed=4")
    assert gap(on_canvas(page), generated(*run, "--seeds", 4, "--trunc-psi", 0.72)) <= 2
    assert page.locator("output").first.inner_text() == "0.72"
    assert page.inner_text("h1") == name

    page.get_by_label("Seed", exact=True).fill("4294967295")
    page.get_by_label("Class").select_option(label="tulips")
    page.get_by_label("Truncation").fill("1.2")
    page.get_by_label("Direction 2").fill("-2.5")
    flags = "--seeds", 2**32 - 1, "--class", "tulips", "--trunc-psi", 1.2
    expected = generated(*run, *flags, "--edit", "2:-2.5")
    assert gap(on_canvas(page), expected) <= 2 < gap(expected, generated(*run, *flags))
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").click()
    assert gap(pixels(started.value.path())[..., :3], expected) <= 2

    page.set_viewport_size({"width": 360, "height": 740})
    with hosting(".") as url:
        page.goto(f"{url}/demo/#{page.url.partition('#')[2]}")
        assert gap(on_canvas(page), expected) <= 2 and fits_the_width(page)

    script = Path("demo/model.js").read_text()
    description = json.loads(script.removeprefix("const MODEL = ").removesuffix(";\n"))
    graph = gzip.decompress(base64.b64decode(description["onnx"]))
    contents = graph + b"".join(path.read_bytes() for path in Path("demo").iterdir())
    for private in (Path.cwd().parent, Path(web.__file__).parents[2], "site-packages"):
        assert str(private).encode() not in contents


@pytest.fixture
def stubbed(page):
    """The page around a stand-in runtime, whose picture shows its inputs."""
    shutil.copytree(Path(web.__file__).with_name("page"), "demo")
    script = b"""
        export const env = { wasm: {} };
        export class Tensor { constructor(type, data) { this.data = data; } }
        const run = async ({ z, truncation, edits }) => ({ images: {
            data: [Math.tanh(z.data[0]), truncation.data[0] - 1, edits.data[0] / 3],
            dims: [1, 3, 1, 1],
        } });
        export const InferenceSession = { create: async () => ({ run }) };
    """
    files = {"script": web._pack(script), "wasm": web._pack(b"")}
    description = {"latent_dim": 1, "width": 1, "height": 1, "classes": [], "directions": 1}
    description |= {"truncation": 0.725, "onnx": web._pack(b"")}
    Path("demo/runtime.js").write_text(f"const RUNTIME = {json.dumps(files)};")
    Path("demo/model.js").write_text(f"const MODEL = {json.dumps(description)};")
    return Path("demo/index.html").absolute().as_uri()


@pytest.mark.parametrize("width", [1200, 320])
def test_each_change_is_one_step_back_and_no_number_is_replaced_by_another(page, stubbed, width):
    def shown():
        picture = on_canvas(page).tolist()
        first_tile = page.locator("#gallery button").first.get_attribute("aria-label")
        return picture, seed.input_value(), page.locator("output").all_inner_texts(), first_tile

    seed, save = page.get_by_label("Seed", exact=True), page.get_by_role("button", name="Download")
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(stubbed + "#seed=4&d0=0.25")
    steps = [shown()]
    assert steps[0][1:] == ("4", ["0.725", "0.25"], "Seed 4")
    for change in (
        page.get_by_role("button", name="Shuffle").click,
        page.locator("#gallery button").nth(3).click,
        lambda: page.get_by_label("Truncation").press("ArrowLeft"),
        lambda: page.get_by_label("Direction 0").click(position={"x": 30, "y": 5}),
    ):
        change()
        steps.append(shown())
    assert steps[3][2][0] == "0.71" and re.fullmatch(r"-\d(\.\d)?", steps[4][2][1])
    for step in reversed(steps[:-1]):
        page.go_back()
        expect(page.locator("output")).to_have_text(step[2])
        expect(seed).to_have_value(step[1])
        assert shown() == step

    for wrong in ("-1", "1.5", "4294967296", ""):
        for enter in (seed.fill, lambda text: page.goto(f"{stubbed}#seed={text}")):
            seed.fill("0")
            expect(save).to_be_enabled()
            assert on_canvas(page).any()
            enter(wrong)
            expect(page.get_by_role("alert")).to_contain_text("whole number from 0")
            assert not on_canvas(page).any() and save.is_disabled() and fits_the_width(page)


def test_the_pages_latents_and_channels_are_pythons(page):
    for script in ("latents.js", "pixels.js"):
        page.add_script_tag(path=Path(web.__file__).with_name("page") / script)
    for seed in (0, 1, 2**31, 2**32 - 1):  # 701 numbers refill the twister's state twice.
        latent = page.evaluate("(seed) => [...latentOf(seed, 701)]", seed)
        assert np.allclose(latent, np.random.RandomState(seed).randn(701), atol=1e-6, rtol=0)
    for channels in (1, 2, 3, 4):
        images = torch.linspace(-1, 1, channels * 6).view(1, channels, 2, 3)
        tensor = {"data": postprocess(images).flatten().tolist(), "dims": list(images.shape)}
        converted = page.evaluate("(tensor) => [...toImageData(tensor).data]", tensor)
        assert bytes(converted) == to_image(to_uint8(images)[0]).convert("RGBA").tobytes()


def test_what_cannot_be_exported_is_refused(gantrain, model):
    def refusal(checkpoint, *flags):
        words = "export", "--format", "web", "--out", "demo", "--load-from", checkpoint
        return gantrain(*words, *flags, status=2).err

    pytest.importorskip("onnxscript")
    assert "needs guide maps" in refusal(model("fast", "guided"))
    assert "--trunc-psi" in refusal(model("fast"), "--trunc-psi", 3)
    assert not Path("demo").exists()
    Path("demo").mkdir()
    Path("demo/index.html").write_text("mine")
    assert "--out" in refusal(model("fast")) and Path("demo/index.html").read_text() == "mine"


def test_the_runtime_is_checked_and_downloaded_once(monkeypatch):
    Path("registry").mkdir()
    package = Path("registry/package.tgz")
    with tarfile.open(package, "w:gz") as archive:
        for name in (*runtime._MEMBERS, "package/other.js"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    digest = hashlib.sha256(package.read_bytes()).hexdigest()
    monkeypatch.setattr(runtime, "default_folder", lambda: Path("cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    with hosting("registry") as url:
        monkeypatch.setattr(runtime, "_URL", f"{url}/package.tgz")
        with pytest.raises(GantrainError, match=re.compile("hash.*npm pack", re.DOTALL)):
            runtime.runtime_files()
        assert not list(Path("cache").iterdir())
        monkeypatch.setattr(runtime, "_SHA256", digest)
        assert runtime.runtime_files().keys() == {"script", "wasm"}
        package.unlink()
        assert runtime.runtime_files().keys() == {"script", "wasm"}
    Path(runtime.ARCHIVE_NAME).write_bytes(b"cut short")
    with pytest.raises(UsageError, match="checksum"):
        runtime.runtime_files()
