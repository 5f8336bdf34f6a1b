"""The studio's latency, memory and idle cost, measured through Chromium.

    python -m benchmarks.studio --data ./images
    python -m benchmarks.studio --screenshot studio.jpg --folder . --view 'explore?run=a&seed=5'

The model is an untrained `fast` at 128 px, which costs what a trained one does.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from playwright.sync_api import expect, sync_playwright

from benchmarks.common import machine, table
from gantrain.runs.history import History
from gantrain.runs.status import Heartbeat, RunStatus

GANTRAIN = [sys.executable, "-m", "gantrain"]
WINDOW = {"width": 1440, "height": 860}
PATIENCE_MS = 300_000

# Resolves to the number of pictures in the window, once all of them have loaded.
ALL_LOADED = """async () => {
    function isInView(box) {
        const { top, height } = box.getBoundingClientRect();
        const panel = box.closest(".tool")?.getBoundingClientRect();
        return height && top < (panel?.bottom ?? innerHeight);
    }
    for (let attempt = 0; attempt < 7500; attempt++) {
        await new Promise((resolve) => setTimeout(resolve, 40));
        const boxes = [...document.querySelectorAll(".picture, .loading")].filter(isInView);
        if (boxes.length && boxes.every((box) => box.ariaBusy === "false")) return boxes.length;
    }
    throw new Error("The pictures did not load.");
}"""
# Resolves to the milliseconds from each move of the slider until its picture is decoded.
MOVE_SLIDER = """async (slider, count) => {
    const image = document.querySelector(".stage .picture img");
    const times = [];
    for (let move = 1; move <= count; move++) {
        const start = performance.now();
        slider.value = move / 10;
        slider.dispatchEvent(new Event("input"));
        await new Promise((resolve) => image.addEventListener("load", resolve, { once: true }));
        await image.decode();
        times.push(performance.now() - start);
    }
    return times;
}"""


@contextmanager
def studio(folder):
    """Yields the server's process and its address."""
    command = [*GANTRAIN, "studio", "--port", "0", "--no-open"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield psutil.Process(process.pid), re.search(r"http\S+", process.stdout.readline())[0]
        finally:
            process.terminate()


@contextmanager
def chromium(**options):
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or playwright.chromium.executable_path
        arguments = ["--disable-quic", "--disable-gpu"]
        with playwright.chromium.launch(executable_path=path, args=arguments) as browser:
            # Without a GPU, painting the animations would cost more than generating the pictures.
            page = browser.new_page(viewport=WINDOW, reduced_motion="reduce", **options)
            page.set_default_timeout(PATIENCE_MS)
            expect.set_options(timeout=PATIENCE_MS)
            yield page


class Clock:
    """Wall time, and the CPU time of the server and of the browser, since it was made."""

    def __init__(self, server):
        self._server = server
        self._start = self._read()

    def _read(self):
        browser = 0.0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                browser += sum(process.cpu_times()[:2]) * ("chrom" in process.name())
        return time.perf_counter(), sum(self._server.cpu_times()[:2]), browser

    def elapsed(self):
        return [now - start for now, start in zip(self._read(), self._start, strict=True)]


def make_run(folder, data, checkpoints):
    flags = "--image-size 128 --num-train-steps 0 --extractor none --backbone none --device cpu"
    subprocess.run([*GANTRAIN, "--data", data, *flags.split()], cwd=folder, check=True)
    first = folder / "checkpoints/default/model_0.safetensors"
    for number in range(1, checkpoints):
        os.link(first, first.with_stem(f"model_{number}"))


def latency(page, server, url):
    def row(measure, seconds, count=1):
        return [measure, *(f"{1000 * each / count:,.0f} ms" for each in seconds)]

    page.goto(url)
    page.locator(".card").wait_for()
    clock = Clock(server)
    page.evaluate("location.hash = '#/explore?run=default&checkpoint=0'")
    count = page.evaluate(ALL_LOADED)
    yield row(f"First grid, {count} pictures", clock.elapsed())

    page.get_by_role("button", name="Seed 3", exact=True).click()
    page.evaluate(ALL_LOADED)
    clock = Clock(server)
    page.get_by_role("tab", name="Directions").click()
    slider = page.get_by_role("slider", name="Direction 0")
    slider.wait_for()
    yield row("Finding the directions, once a checkpoint", clock.elapsed())

    page.evaluate(ALL_LOADED)
    clock = Clock(server)
    times = slider.evaluate(MOVE_SLIDER, 30)
    spread = f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"
    yield row(f"A slider's picture ({spread})", clock.elapsed(), len(times))


def idle_cost(page, server, url, folder, seconds):
    """The run's page, while its files change as in training: a step a second, a log row in ten."""
    heartbeat = Heartbeat(folder / "checkpoints/default", RunStatus(0, 10_000, 10_000, 16.0))
    history = History(folder / "samples/default")
    columns = "images", "seconds", "generator_loss", "discriminator_loss", "images_per_second"
    for step in range(10, 5000, 10):
        history.log({"step": step, **dict.fromkeys(columns, step)})
    page.goto(f"{url}#/run?run=default")
    expect(page.locator(".badge")).to_have_text("training")
    time.sleep(3)
    clock = Clock(server)
    for step in range(5000, 5000 + seconds):
        heartbeat.status = RunStatus(step, 10_000, 10_000 - step, 16.0, progress=step / 10_000)
        if step % 10 == 0:
            history.log({"step": step, **dict.fromkeys(columns, step)})
        time.sleep(1)
    wall, *cpu = clock.elapsed()
    heartbeat.stop()
    return ["An idle page, of one core", f"over {wall:.0f} s", *(f"{t / wall:.1%}" for t in cpu)]


def memory(server, url, checkpoints, pictures):
    base_url, token = url.split("?token=")
    with httpx.Client(
        base_url=base_url, params={"token": token}, timeout=None, trust_env=False
    ) as client:
        for number in range(checkpoints):
            for seed in range(pictures):
                spec = {"run": "default", "checkpoint": number, "seed": seed}
                client.get("api/picture", params=spec).raise_for_status()
            if (number + 1) % max(1, checkpoints // 5) == 0:
                megabytes = server.memory_info().rss / 1e6
                yield [number + 1, (number + 1) * pictures, f"{megabytes:.0f} MB"]


def measure(args):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_run(folder, args.data.absolute(), args.checkpoints)
        with studio(folder) as (server, url):
            with chromium() as page:
                rows = [*latency(page, server, url)]
                rows.append(idle_cost(page, server, url, folder, args.idle_seconds))
            print(machine(), end="\n\n")
            print(table(["Measure", "Wall time", "Server's CPU", "Browser's CPU"], rows))
            rows = list(memory(server, url, args.checkpoints, args.pictures))
            print(table(["Checkpoints opened", "Pictures", "Server's memory"], rows))


def screenshot(args):
    with studio(args.folder) as (_, url), chromium(color_scheme="dark") as page:
        page.goto(f"{url}#/{args.view}")
        if args.view.startswith(("explore", "compare")):
            page.evaluate(ALL_LOADED)
        page.wait_for_timeout(1000)  # Pictures fade in.
        page.screenshot(path=args.screenshot, quality=args.quality)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--data", type=Path, help="any pictures, to start the run with")
    task.add_argument("--screenshot", type=Path, help="write this JPEG, and measure nothing")
    parser.add_argument("--checkpoints", type=int, default=50)
    parser.add_argument("--pictures", type=int, default=200, help="from each checkpoint")
    parser.add_argument("--idle-seconds", type=int, default=60)
    parser.add_argument("--folder", default=".", help="holds checkpoints/ and samples/")
    parser.add_argument("--view", default="explore?seed=3&tab=directions", help="after the #/")
    parser.add_argument("--quality", type=int, default=80)
    args = parser.parse_args()
    (screenshot if args.screenshot else measure)(args)


if __name__ == "__main__":
    main()
