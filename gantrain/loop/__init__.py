"""A run from start to end: launching, resuming, the training loop and its callbacks."""
