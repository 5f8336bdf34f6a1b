"""A whole recipe from nothing. In this folder: gantrain --recipe recipe:Plain --data ./images"""

from generator import DCGenerator
from torch import nn

import gantrain


class Critic(gantrain.Discriminator):
    def __init__(self, channels):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(channels, 32, 4, 2, 1), nn.LeakyReLU(0.2)),
            *(nn.Conv2d(32, 64, 4, 2, 1), nn.LeakyReLU(0.2)),
            nn.Conv2d(64, 1, 4, 2, 1),  # a logit for each patch
        )

    def forward(self, features, labels):
        return [self.layers(features[0])]


def output_drift(networks, batch):
    [logits] = networks.discriminator([batch.reals], batch.labels)
    return 0.01 * logits.square()


class Plain(gantrain.Recipe):
    def generator(self):
        return DCGenerator(**self.image_spec)

    def discriminator(self):
        return Critic(self.image_spec["channels"])

    def penalties(self):
        return {"r1": gantrain.Penalty("discriminator", lambda real, _: real.squared_grad_norm())}

    def regularizers(self):
        return {"drift": gantrain.Regularizer("discriminator", output_drift, every=4)}
