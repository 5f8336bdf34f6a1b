"""Recipes: each names the networks, losses, penalties and defaults of one way to train a GAN.

`--help` imports the built-in recipes and must stay quick, so they import torch only in methods.
"""
