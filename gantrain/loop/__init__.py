"""The training run: launch, set_up, then run_training, which steps and calls the callbacks."""
