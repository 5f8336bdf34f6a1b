"""How close a guided model comes to the targets of pairs that it never saw.

python -m benchmarks.guides --data DIR --yardstick DIR --out DIR [--minutes 10] [--tree CHECKOUT]

The guides are edge maps. Another checkout is given them as files, as it may not make its own.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.judging import Judge
from benchmarks.learning import ROOT, pictures_in, run
from gantrain.data.reading.strokes import edges

WIDTH, HEIGHT, HELD_OUT = 96, 64, 100


def write_pairs(data: Path, out: Path) -> None:
    paths = pictures_in(data)
    held_out = random.Random(0).sample(paths, HELD_OUT)
    for path in paths:
        picture = ImageOps.fit(Image.open(path).convert("RGB"), (WIDTH, HEIGHT), Image.LANCZOS)
        part = "held-out" if path in held_out else "train"
        for name, image in (
            (part, picture),
            (f"{part}-edges", Image.fromarray(edges(picture)[..., 0])),
        ):
            (out / name).mkdir(parents=True, exist_ok=True)
            image.save(out / name / f"{path.stem}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--data", "--yardstick", "--out"):
        parser.add_argument(name, type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--tree", type=Path, default=ROOT)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    out, tree = arguments.out, arguments.tree
    write_pairs(arguments.data, out)

    place = ["--models-dir", out / "checkpoints", "--results-dir", out / "samples"]
    guides = ["--guides", "edges", "--hold-out", 0]
    flags = [
        *place,
        "--data",
        out / "train",
        "--image-size",
        f"{WIDTH}x{HEIGHT}",
        "--extractor",
        "none",
    ]
    flags += guides if tree == ROOT else ["--attn-data", out / "train-edges"]
    train = ["benchmarks.core_clock", "gantrain", *flags]
    # What starting a run costs beyond resuming one counts as training.
    start, resume = (run(*train, "--num-train-steps", 0, tree=tree)[0] for _ in range(2))
    run(
        *train,
        "--num-train-steps",
        10**6,
        "--max-minutes",
        arguments.minutes - start + resume,
        tree=tree,
    )

    folders = [out / f"seed-{seed}" for seed in range(2)]
    for seed, folder in enumerate(folders):
        asked = ["--attn-data", out / "held-out-edges", "--seeds", seed, "--trunc-psi", 1]
        run("gantrain", "generate", *place, *asked, "--out", folder, tree=tree)
    judge = Judge(arguments.yardstick / "score.py", out)
    targets, *results = (judge.features(f, HEIGHT, HELD_OUT) for f in (out / "held-out", *folders))
    distances = torch.stack([torch.cdist(own, targets) for own in results]).mean(0)
    one, other = (
        np.stack([np.asarray(Image.open(p), float) for p in pictures_in(f)]) for f in folders
    )
    print(
        f"From its own target: {distances.diagonal().mean():.1f}. From any: {distances.mean():.1f}."
    )
    print(f"Two seeds differ by {np.abs(one - other).mean():.1f} of 255.")


if __name__ == "__main__":
    main()
