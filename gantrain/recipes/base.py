"""The base class of every recipe."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from gantrain.config import settings as core
from gantrain.errors import UsageError, setting

if TYPE_CHECKING:
    from gantrain.config.machine import Machine
    from gantrain.data.loader import Batch
    from gantrain.networks.base import Discriminator, Generator, Network
    from gantrain.networks.transfer import Change, Weights
    from gantrain.runs.checkpoint import Checkpoint
    from gantrain.runtime.distributed import ProcessGroup
    from gantrain.training.losses import Loss
    from gantrain.training.method import Method
    from gantrain.training.pairing import Pairing
    from gantrain.training.regularizers import Penalty, Regularizer
    from gantrain.training.trainer import Trainer

Architecture = dict[str, Any]


class Recipe:
    """One way to train a GAN. Subclass it, or a built-in recipe, and override what differs.

    `architecture` is JSON data that a run stores when it starts. Numbers that are read from it
    stay the same for that run, however the recipe's code changes later.
    """

    name: ClassVar[str]  # what checkpoints record; by default the class's name
    Settings: ClassVar[type[core.Settings]] = core.Settings  # a subclass adds flags
    defaults: ClassVar[Mapping[str, Any]] = {}  # for the flags that all recipes share
    # Whether steps may be replayed as CUDA graphs, which skips all Python. It is not inherited.
    capturable: ClassVar[bool] = False
    activations_per_feature: ClassVar[float] = 10  # for the memory estimate: floats per activation

    def __init_subclass__(cls) -> None:
        cls.name = cls.__dict__.get("name", cls.__name__)
        cls.capturable = cls.__dict__.get("capturable", False)
        cls.defaults = {**super(cls, cls).defaults, **cls.defaults}  # type: ignore[misc]

    def __init__(
        self, settings: core.Settings, architecture: Architecture | None = None, *, classes: int = 0
    ) -> None:
        """Without a stored `architecture`, this is a new run on data with so many `classes`."""
        self.settings = settings
        stored = architecture["generator"] if architecture else {}
        self.classes = stored.get("classes", classes)
        self.guided = stored.get("guided", settings.guide_channels)
        self.architecture = architecture or self.new_architecture()

    # What a subclass overrides.

    @classmethod
    def check_new_run(cls, settings: Any) -> None:
        """Raise UsageError for settings that a new run cannot have. No data has been read yet."""

    @classmethod
    def new_run_defaults(cls, settings: Any, machine: Machine) -> Mapping[str, Any]:
        """Defaults that follow from the machine or from other settings. A run stores them.

        This is called until its answer stays the same, each time with that answer in `settings`.
        """
        return {}

    def suit_data(self, read: Callable[[range], Batch], epoch_length: int) -> None:
        """A new run may change its architecture and settings here, having looked at the data."""

    def prepare(self) -> None:
        """Fetch what training needs. On each machine, one process does this before the others."""

    def new_architecture(self) -> Architecture:
        return {
            "generator": self.image_spec,
            "discriminator": {
                name: self.image_spec[name]
                for name in ("image_size", "channels", "classes", "guided")
            },
            "backbone": None,
            "loss": "logistic",
            "pixel_weight": 1,  # of the discriminator's first head, in the generator's loss
            "class_weight": 0.0,  # of an auxiliary classifier, likewise
            "weight_schedule": None,
            "growth": [],  # the steps at which the pictures' sides double
            "warm_up": None,
            "betas": [0.0, 0.99],
            "ada": {"target": 0.6, "every": 4, "ramp_images": 500_000},
            "average": {"half_life_steps": 312.5, "ramp": 0.05},  # the EMA
        }

    def generator(self) -> Generator:
        raise NotImplementedError(f"The recipe {self.name} must define generator().")

    def discriminator(self) -> Discriminator:
        raise NotImplementedError(f"The recipe {self.name} must define discriminator().")

    def loss(self) -> Loss:
        from gantrain.training.losses import LOSSES

        return LOSSES[self.architecture["loss"]]

    def penalties(self) -> dict[str, Penalty]:
        """Terms that are added to a network's loss in every step, by their names in the log."""
        return {}

    def regularizers(self) -> dict[str, Regularizer]:
        """Lazy penalties, each with an update of its own, by their names in checkpoints."""
        return {}

    def pairing(self) -> Pairing | None:
        return None

    # Starting from trained weights.

    def start(self, trainer: Trainer) -> None:
        """Set the first weights of a new run that has no --init-from. By default: random."""

    def inherited_architecture(self, source: Architecture) -> Architecture:
        """That of a new run which starts from the weights of `source`."""
        ada, half_life = self.architecture["ada"], self.architecture["average"]["half_life_steps"]
        return self.architecture | {
            # A trained discriminator overfits new data quickly (Karras et al., 2020).
            "ada": ada | {"ramp_images": min(ada["ramp_images"], 100_000)},
            # There are no random weights for the EMA to forget, so its ramp ends at once.
            "average": {"half_life_steps": half_life, "ramp": half_life},
        }

    def adapt_weights(self, network: Network, weights: Weights, change: Change) -> Weights:
        """Trained `weights`, made to fit `network`. Those that still do not fit are left out."""
        return weights

    def load_weights(
        self, trainer: Trainer, source: Checkpoint, class_map: Sequence[int | None]
    ) -> dict[str, list[str]]:
        """Load what fits of another model. Returns each network's tensors that were not loaded."""
        import torch

        from gantrain.networks.transfer import Change, load_matching

        fresh: dict[str, list[str]] = {}
        for part in ("discriminator", "generator_ema", "generator"):
            network, kind = getattr(trainer, part), part.removesuffix("_ema")
            arrays = source.part(part)
            if not arrays and part == "generator":  # An export has only the EMA.
                fresh[part] = fresh["generator_ema"]
                network.load_state_dict(trainer.generator_ema.state_dict())
                continue
            weights = {name: torch.from_numpy(array).float() for name, array in arrays.items()}
            weights.pop("example_guides", None)  # Those of the new data are kept.
            if weights:
                change = Change(
                    source.header.architecture[kind], self.architecture[kind], class_map
                )
                weights = self.adapt_weights(network, weights, change)
            fresh[part] = [
                name for name in load_matching(network, weights) if name != "example_guides"
            ]
        trainer.after_loading(source.part("regularizers"))
        return fresh

    # What a subclass may use.

    @property
    def image_spec(self) -> dict[str, Any]:
        """The arguments of `gantrain.Generator` that the data and the flags decide."""
        settings = self.settings
        return {
            "image_size": settings.image_size,
            "channels": settings.channels,
            "classes": self.classes,
            "guided": self.guided,
            "tileable": settings.tileable,
            "palette": settings.palette_colours if settings.pixel_art else None,
        }

    def geometry(self) -> dict[str, Any]:
        """For networks that double their maps: the first map, and the channels at each level."""
        from gantrain.networks.ops.shapes import Pyramid

        pyramid = Pyramid.for_image(self.settings.size)
        return {
            "image_size": self.settings.image_size,
            "first_map": list(pyramid.first_map),
            "resize": self.settings.tileable,  # A cropped tile would not wrap.
            "widths": self.widths(self.settings, pyramid.levels),
        }

    @classmethod
    def widths(cls, settings: core.Settings, levels: int) -> list[int]:
        """Channels at each level, smallest map first: 2 x capacity at full size, doubling down."""
        full_size = 2 * settings.network_capacity
        return [min(full_size << n, settings.fmap_max) for n in reversed(range(levels))]

    # What the training loop calls.

    def trainer(self, group: ProcessGroup, precision: str) -> Trainer:
        from gantrain.training.trainer import Trainer

        settings = self.settings
        return Trainer(
            self,
            group,
            seed=settings.seed,
            batch_size=settings.batch_size,
            accumulate=settings.gradient_accumulate_every,
            precision=precision,
            compile=settings.compile,
            cuda_graphs=settings.cuda_graphs,
        )

    def build(self) -> Method:
        """Everything that `Trainer` needs, with the shared flags applied."""
        from gantrain.training.augment import Augmentation
        from gantrain.training.ema import EmaSchedule
        from gantrain.training.losses import LOSSES, AdversarialLoss, TopK
        from gantrain.training.method import Method
        from gantrain.training.schedule import Growth, WeightSchedule
        from gantrain.training.warm_up import WarmUp

        settings, architecture = self.settings, self.architecture
        generator, discriminator = self.generator(), self.discriminator()
        _freeze(discriminator, settings.freeze_d)
        top_k = TopK(settings.generator_top_k_gamma, settings.generator_top_k_frac)
        schedule = architecture["weight_schedule"]
        fixed_prob = None if isinstance(settings.aug_prob, str) else settings.aug_prob
        return Method(
            generator=generator,
            discriminator=discriminator,
            loss=AdversarialLoss(
                LOSSES["dual_contrast"] if settings.dual_contrast_loss else self.loss(),
                first_head_weight=architecture["pixel_weight"],
                relative_to_mean=settings.rel_disc_loss,
                top_k=top_k if settings.top_k_training else None,
            ),
            class_weight=architecture["class_weight"],
            pairing=self.pairing(),
            penalties=self.penalties(),
            regularizers=self.regularizers(),
            augmentation=Augmentation(settings.aug_types, fixed_prob, **architecture["ada"]),
            learning_rates={
                "generator": settings.learning_rate,
                "discriminator": settings.learning_rate * settings.ttur_mult,
            },
            betas=tuple(architecture["betas"]),
            weight_schedule=WeightSchedule(**schedule) if schedule else None,
            growth=Growth(architecture["growth"]),
            warm_up=WarmUp(**plan) if (plan := architecture["warm_up"]) else None,
            capturable=self.capturable,
            ema=EmaSchedule(**architecture["average"]),
        )


def unless_overridden(
    chosen: Mapping[str, Any], recipe: type[Recipe], built_in: type[Recipe]
) -> dict[str, Any]:
    """A default that a subclass sets holds at every size, and on every machine."""
    return {n: x for n, x in chosen.items() if recipe.defaults.get(n) == built_in.defaults.get(n)}


def _freeze(discriminator: Discriminator, count: int) -> None:
    layers = discriminator.layers_from_input() if count else []
    if count > len(layers):
        raise UsageError(
            f"{setting('freeze_d')} is at most {len(layers)} for this model, not {count}."
        )
    for layer in layers[:count]:
        for parameter in layer:
            parameter.requires_grad_(False)
