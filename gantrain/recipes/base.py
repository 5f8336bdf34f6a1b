"""The base class of every recipe."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from gantrain.config import settings as core
from gantrain.errors import UsageError

if TYPE_CHECKING:
    from gantrain.networks.base import Discriminator, Generator
    from gantrain.runtime.distributed import ProcessGroup
    from gantrain.training.losses import Loss
    from gantrain.training.method import Method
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

    def __init_subclass__(cls) -> None:
        cls.name = cls.__dict__.get("name", cls.__name__)

    def __init__(
        self, settings: core.Settings, architecture: Architecture | None = None, *, classes: int = 0
    ) -> None:
        """Without a stored `architecture`, this is a new run on data with so many `classes`."""
        self.settings = settings
        self.classes = architecture["generator"].get("classes", 0) if architecture else classes
        self.architecture = architecture or self.new_architecture()

    # What a subclass overrides.

    @classmethod
    def check_new_run(cls, settings: Any) -> None:
        """Raise UsageError for settings that a new run cannot have. No data has been read yet."""

    @classmethod
    def check_memory(cls, settings: Any, group: ProcessGroup) -> None:
        """Raise UsageError if a new run cannot fit in memory. No data has been read yet."""

    def start(self, trainer: Trainer) -> None:
        """Set the first weights of a new run that has no --init-from. By default: random."""

    def prepare(self) -> None:
        """Fetch what training needs. On each machine, one process does this before the others."""

    def new_architecture(self) -> Architecture:
        return {
            "generator": self.image_spec,
            "discriminator": self.image_spec,
            "backbone": None,
            "loss": "logistic",
            "pixel_weight": 1,  # of the discriminator's first head, in the generator's loss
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

    # What a subclass may use.

    @property
    def image_spec(self) -> dict[str, Any]:
        """The arguments of `Generator` that the data decides."""
        return {
            "image_size": self.settings.image_size,
            "channels": self.settings.channels,
            "classes": self.classes,
            "guided": self.settings.attn_data is not None,
        }

    def widths(self) -> list[int]:
        """Channels at each level, smallest map first: 2 x capacity at full size, doubling down."""
        levels = self.settings.image_size.bit_length() - 2
        full_size = 2 * self.settings.network_capacity
        return [min(full_size << n, self.settings.fmap_max) for n in reversed(range(levels))]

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
        )

    def build(self) -> Method:
        """Everything that `Trainer` needs, with the shared flags applied."""
        from gantrain.training.augment import Augmentation
        from gantrain.training.losses import LOSSES, AdversarialLoss, TopK
        from gantrain.training.method import Method

        settings, architecture = self.settings, self.architecture
        generator, discriminator = self.generator(), self.discriminator()
        _freeze(discriminator, settings.freeze_d)
        top_k = TopK(settings.generator_top_k_gamma, settings.generator_top_k_frac)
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
            penalties=self.penalties(),
            regularizers=self.regularizers(),
            augmentation=Augmentation(settings.aug_types, fixed_prob, **architecture["ada"]),
            learning_rates={
                "generator": settings.learning_rate,
                "discriminator": settings.learning_rate * settings.ttur_mult,
            },
            betas=tuple(architecture["betas"]),
            ema_half_life_steps=architecture["average"]["half_life_steps"],
            ema_ramp=architecture["average"]["ramp"],
        )


def _freeze(discriminator: Discriminator, count: int) -> None:
    layers = discriminator.layers_from_input() if count else []
    if count > len(layers):
        raise UsageError(f"--freeze-d is at most {len(layers)} for this model, not {count}.")
    for layer in layers[:count]:
        for parameter in layer:
            parameter.requires_grad_(False)
