"""Training on a data set object. Those of torchvision and Hugging Face work the same way.

python examples/dataset.py
"""

import random

from PIL import Image, ImageDraw

import gantrain


class Shapes:
    """Gives (image, label) pairs. An index must always give the same item, for exact resume."""

    def __len__(self):
        return 500

    def __getitem__(self, index):
        rng = random.Random(index)
        shape = rng.choice(["ellipse", "rectangle"])
        x, y, side = rng.randint(2, 12), rng.randint(2, 12), rng.randint(10, 18)
        colour = tuple(rng.randrange(200) for _ in range(3))
        image = Image.new("RGB", (32, 32), "white")
        getattr(ImageDraw.Draw(image), shape)((x, y, x + side, y + side), fill=colour)
        return image, shape


def main(**settings):
    settings = {"name": "shapes", "image_size": 32, "conditional": True, **settings}
    result = gantrain.train(Shapes(), **settings)
    print(f"The samples at step {result.step}: {result.grid}")
    return result


if __name__ == "__main__":
    main(max_minutes=2)
