"""The README.md of a model on the Hugging Face Hub."""

import re

from gantrain.errors import short_list
from gantrain.inference.model import Model
from gantrain.runs.checkpoints import Checkpoints
from gantrain.runs.scores import NUMBERS

SAMPLES_FILE = "samples.png"
_MAX_LISTED_CLASSES = 50

_CARD = """\
---
library_name: gantrain
pipeline_tag: unconditional-image-generation
tags:
- gan
- gantrain
---

# {title}

A GAN generator, trained with gantrain.

![Generated samples]({samples})

| Property | Value |
|---|---|
{facts}

## Scores

{scores}

## Use

With gantrain installed, and this repository's name in place of `USER/REPO`:

```python
import gantrain

generator = gantrain.load_generator("hf://USER/REPO")
for seed, picture in enumerate(generator.pictures(range(4))):
    picture.save(f"seed_{{seed}}.png")
```

```sh
gantrain generate --load-from hf://USER/REPO --seeds 0-3 --out pictures
gantrain --data ./images --name tuned --init-from hf://USER/REPO
```
"""


def model_card(model: Model, title: str) -> str:
    header, generator = model.header, model.generator
    classes = short_list(list(map(_escape, model.classes)), _MAX_LISTED_CLASSES)
    mode = ("grey", "grey with alpha", "RGB", "RGBA")[generator.channels - 1]
    traits = [mode, "tileable" * generator.tileable, "pixel art" * generator.pixel_art]
    facts = {
        "Pictures": f"{generator.width} x {generator.height}, {', '.join(filter(None, traits))}",
        "Classes": classes,
        "Guide maps": "Give it your own. These samples follow simple drawn shapes" * model.guided,
        "Recipe": _escape(header.settings["recipe"]),
        "Parameters": f"{sum(parameter.numel() for parameter in generator.parameters()):,}",
        "Training": f"{header.step:,} steps, {header.images_seen:,} images",
    }
    return _CARD.format(
        title=_escape(title),
        samples=SAMPLES_FILE,
        facts="\n".join(f"| {name} | {value} |" for name, value in facts.items() if value),
        scores=_scores(model),
    )


def _scores(model: Model) -> str:
    # By its file's folder, as a path may name a checkpoint of any run.
    run = Checkpoints(model.path.parent)
    numbers = [number for number in run.numbers() if run.path(number).name == model.path.name]
    scores = [score for series in run.scores.all_series(numbers) for score in series.values()]
    if not scores:
        return "This checkpoint has not been scored."
    score = max(scores, key=lambda score: score.fake_count)
    method = score.description.replace(score.extractor, _escape(score.extractor))
    return "\n".join(
        [
            f"{method}. {score.meaning}",
            "",
            f"| {' | '.join(map(score.label, NUMBERS))} |",
            "|---" * len(NUMBERS) + "|",
            f"| {' | '.join(f'{getattr(score, name):.4g}' for name in NUMBERS)} |",
        ]
    )


def _escape(text: str) -> str:
    """Markdown shows character references as plain text."""
    return re.sub(r"[^\w ,()-]|_", lambda match: f"&#{ord(match[0])};", text)
