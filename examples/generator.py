"""A small DCGAN generator, trained against the `fast` recipe's discriminator.

In this folder: gantrain --recipe generator:DCGAN --data ./images --image-size 64
"""

from torch import nn

import gantrain
from gantrain.recipes import Fast


class DCGenerator(gantrain.Generator):
    def __init__(self, **image_spec):
        super().__init__(latent_dim=64, **image_spec)
        layers = [nn.ConvTranspose2d(self.latent_dim + self.classes, 128, 4)]
        for width in (128, 64, 32):
            layers += [nn.BatchNorm2d(width), nn.ReLU()]
            layers += [nn.ConvTranspose2d(width, width // 2, 4, stride=2, padding=1)]
        self.layers = nn.Sequential(
            *layers,
            nn.Upsample((self.height, self.width)),
            nn.Conv2d(16, self.channels, 3, padding=1),
        )

    def render(self, ws, guides):
        return self.layers(ws[:, 0, :, None, None])  # ws is [N, 1, latent_dim + classes]


class DCGAN(Fast):
    def generator(self):
        return DCGenerator(**self.image_spec)
