"""Train the weights from which new `fast` runs start, and write them into the package.

python -m benchmarks.starter --data ./objects

The photographs must be broad, and hold nothing that a benchmark scores. Training goes on from the
shipped starter, unless --afresh is given. Run again, it resumes.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import gantrain
from benchmarks.starter_pictures import starter_pictures
from gantrain.recipes import starter
from gantrain.runs import checkpoint

STEPS = 2000
KEPT = (
    "generator_ema.",
    "discriminator.heads.",
    "discriminator.detail_heads.",
    "regularizers.pairing.axes",
)


def packed(trained: checkpoint.Checkpoint) -> checkpoint.Checkpoint:
    """The EMA, the heads and the pairing's axes, in fp16, without what belongs to the data."""
    header = trained.header
    arrays = {
        name: array.astype(np.float16)
        for name, array in trained.arrays.items()
        if name.startswith(KEPT) and not name.startswith("generator_ema.prior.")
    }
    bare = replace(
        header,
        parent=None,
        architecture=header.architecture
        | {"generator": header.architecture["generator"] | {"prior": None}},
        settings={name: header.settings[name] for name in ("recipe", "backbone")},
        classes=[],
        events=[],
        applied_once={},
    )
    return checkpoint.Checkpoint(bare, arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--work", type=Path, default=Path("build/starter"))
    parser.add_argument("--out", type=Path, default=starter.PATH)
    parser.add_argument("--afresh", action="store_true", help="start from random weights")
    arguments = parser.parse_args()
    if not (pictures := arguments.work / "pictures.npy").exists():
        arguments.work.mkdir(parents=True, exist_ok=True)
        np.save(pictures, starter_pictures(arguments.data))
    result = gantrain.train(
        pictures,
        preset="laptop",
        image_size=128,
        mirror=True,
        init_from="none" if arguments.afresh else None,
        extractor="none",
        num_train_steps=arguments.steps,
        save_every=500,
        models_dir=arguments.work / "checkpoints",
        results_dir=arguments.work / "samples",
    )
    arguments.out.write_bytes(checkpoint.encode(packed(checkpoint.read(result.checkpoint))))
    print(f"{arguments.out}: {arguments.out.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
