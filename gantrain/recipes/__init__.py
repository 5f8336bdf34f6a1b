"""Recipes: each names the networks, losses, penalties and defaults of one way to train a GAN.

`--help` imports the built-in recipes and must stay quick, so they import torch only in methods.
"""

from gantrain.recipes.fast import Fast
from gantrain.recipes.r3gan import R3GAN
from gantrain.recipes.stylegan2 import StyleGAN2

__all__ = ["R3GAN", "Fast", "StyleGAN2"]
