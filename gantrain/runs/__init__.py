"""A run's folders on disk: its numbered checkpoints, their ancestry, and its pictures."""
