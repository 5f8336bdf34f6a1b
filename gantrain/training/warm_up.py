"""Before a new run's first step: fitting the generator to the pictures by plain regression.

Such a step costs a quarter of an adversarial one, and teaches layout far sooner. It also blurs
whatever the generator's inputs cannot predict. So it pays with guides, or where many pictures
share their edges, as icons and sprites do. Other data would only lose the starter's textures.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.data.loader import Batch
from gantrain.networks.ops.shapes import area_resized, interpolated
from gantrain.runtime import console
from gantrain.runtime.precision import autocast
from gantrain.runtime.seeding import reseed, seeded
from gantrain.training.batches import MicroBatch, as_images, reduced, upload
from gantrain.training.regularizers import ForwardPass

if TYPE_CHECKING:
    from gantrain.training.trainer import Trainer

_BATCH = 16
_LOSS_GAIN = 100  # keeps the gradients well above Adam's epsilon
_PICTURES_COMPARED = 256
_SIDE = 32  # at which pictures are compared


class WarmUp(NamedTuple):
    pictures: int  # at most
    epochs: int
    first_step: int  # on the learning rate's decay


def _parts(count: int) -> list[range]:
    return [range(start, start + _BATCH) for start in range(0, count - _BATCH + 1, _BATCH)]


def alignment(read: Callable[[range], Batch], epoch_length: int) -> float:
    """How well each picture's edges correlate with those of the picture that is most like it."""
    if not (parts := _parts(min(_PICTURES_COMPARED, epoch_length))):
        return 0.0
    images = (as_images(read(part).pixels, torch.device("cpu")) for part in parts)
    small = torch.cat([area_resized(x, (_SIDE,) * 2) for x in images])
    blurred = interpolated(F.avg_pool2d(small, 4), (_SIDE,) * 2)
    edges = F.normalize((small - blurred).flatten(1))
    return float((edges @ edges.T).fill_diagonal_(0).amax(1).mean())


def warm_up(trainer: "Trainer", read: Callable[[range], Batch], epoch_length: int) -> None:
    """`read` gives the pictures at these positions in the run."""
    method, device = trainer.method, trainer.device
    plan, pairing, schedule = method.warm_up, method.pairing, method.weight_schedule
    if not (plan and pairing and schedule) or epoch_length < _BATCH:
        return
    generator, optimizer = trainer.generator, trainer.new_optimizer("generator")
    generator.halvings = method.growth.halvings(0)

    def codes_of(batch: MicroBatch) -> Tensor:
        with torch.no_grad(), autocast(device, trainer.precision):
            needs_features = pairing.feature_channels
            features = trainer.discriminator.extract_features(batch.reals) if needs_features else []
        return pairing.codes(ForwardPass(batch.reals, features, []), batch.labels, batch.guides)

    console.info("Learning the pictures' layout, before the first step.")
    with seeded(trainer.seed, "warm-up"):
        reseed(device, trainer.seed, "warm-up")
        parts = _parts(min(plan.pictures, epoch_length))
        batches = (reduced(upload(read(part), device), generator.halvings) for part in parts)
        pool = [(b.reals, codes_of(b), b.labels, b.guides) for b in batches]
        columns: list[Any] = [
            None if own[0] is None else torch.cat(own) for own in zip(*pool, strict=True)
        ]
        del pool
        order = torch.cat([torch.randperm(len(columns[0])) for _ in range(plan.epochs)])
        steps = order.to(device).split(_BATCH)
        bar = console.progress_bar("Layout", len(steps), " steps", iterable=steps, leave=False)
        for step, rows in enumerate(bar):
            reals, codes = columns[0][rows], columns[1][rows]
            labels, guides = (x if x is None else x[rows] for x in columns[2:])
            z = pairing.latents(generator.random_latents(_BATCH), codes)
            with autocast(device, trainer.precision):
                fakes = generator(z, labels, guides)
            optimizer.set_rates(schedule._replace(first_step=plan.first_step).decay(step))
            optimizer.accumulate(_LOSS_GAIN * pairing.pixel_distance(fakes.float() - reals))
            optimizer.step(1)
    trainer.generator_ema.load_state_dict(generator.state_dict())
