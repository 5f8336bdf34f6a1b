"""Record what a release computes, for test_stored_files.py.

Run it in an empty folder, with that release and its tests importable:
python path/to/record.py FORMAT_VERSION
"""

import json
import lzma
import runpy
import shutil
import sys
from pathlib import Path

from PIL import Image

import gantrain
from gantrain import cli
from tests.scoring_support import tiny_dinov2
from tests.studio.conftest import serving

cases = type("cases", (), runpy.run_path(str(Path(__file__).with_name("cases.py"))))
version = int(sys.argv[1])
runs, out = cases.RUNS[version], cases.HERE / f"format_{version}"


def run(*words):
    assert cli.run([str(word) for word in words]) == 0


def record_pictures(model, name, seeds=cases.SEEDS):
    for suffix, truncation in (("", 1.0), ("-truncated", 0.75)):
        Image.fromarray(cases.pictures(model, seeds, truncation)).save(out / f"{name}{suffix}.png")


out.mkdir()
cases.write_inputs()
if "imported" in runs:
    shutil.copytree(cases.HERE.parent / "peer_files" / "stylegan2_pytorch", "peer")
    run("import", "peer/model_1.pt", "--name", "imported")

for name in runs:
    run(*cases.train_command(version, name, cases.saved_step(name), new=True))
    record_pictures(Path("checkpoints", name), name)

extractor = tiny_dinov2(Path())
for name in cases.EXPORTS:
    run("metrics", "--name", name, "--all", "--num-images", 16, "--extractor", extractor)
    generator = gantrain.load_generator(Path("checkpoints", name))
    generator.export(out / f"{name}.safetensors")
    latent = out / f"{name}-latent.safetensors"
    guide = "maps/0.bmp" if generator.guided else None
    generator.project("images/a/0.bmp", steps=3, backbone="none", guide=guide).save(latent)
    record_pictures(Path("checkpoints", name), f"{name}-latent", [latent])

with serving() as studio:
    for number, star in enumerate(cases.STARS):
        query = {"run": "fast", "checkpoint": 1} | star
        studio.post("/api/stars", params=query).raise_for_status()
        (out / f"star-{number}.png").write_bytes(studio.get("/api/picture", params=query).content)

losses = {}
for name in runs:
    for folder in ("checkpoints", "samples"):
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(Path(folder, name), out / folder / name, ignore=hidden)
    # The newest checkpoint is enough, but for one run whose scores rank two.
    *older, newest = sorted((out / "checkpoints" / name).glob("model_*"))
    for path in [*older * (name != "stylegan2"), out / "samples" / name / "report.html"]:
        path.unlink()
    if cases.saved_step(name) == 0:
        Path(f"{newest}.xz").write_bytes(lzma.compress(newest.read_bytes(), preset=8))
        newest.unlink()
    run(*cases.train_command(version, name, cases.LAST_STEP))
    losses[name] = cases.losses(name)
(out / "losses.json").write_text(json.dumps(losses) + "\n")
