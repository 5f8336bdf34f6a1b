"""How a GAN learns: the trainer and its step, optimisers, losses, penalties and augmentation."""
