"""Train a GAN on a folder of pictures, on any machine, and resume it exactly."""

__version__ = "0.1.0"
