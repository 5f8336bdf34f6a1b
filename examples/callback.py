"""A callback that saves a strip of samples at each checkpoint, and stops at a good score.

python examples/callback.py ./images
"""

import sys

import numpy as np
from PIL import Image

import gantrain


class StripUntilGood(gantrain.Callback):
    def __init__(self, good_coverage):
        self.good_coverage = good_coverage

    def on_checkpoint(self, run, path):
        strip = np.hstack(run.pictures(range(8)))  # [H, 8 * W, C]
        Image.fromarray(strip).save(f"strip_{run.step}.png")

    def on_score(self, run, score):
        if score["coverage"] >= self.good_coverage:
            run.stop(f"The samples cover {score['coverage']:.0%} of the data.")


def main(data, good_coverage=0.5, **settings):
    settings = {"name": "callback", "image_size": 32, "save_every": 200, **settings}
    result = gantrain.train(data, callbacks=[StripUntilGood(good_coverage)], **settings)
    print(f"Stopped at step {result.step}. The best checkpoint: {result.best}")
    return result


if __name__ == "__main__":
    main(sys.argv[1], max_minutes=10)
