"""A run on disk: its numbered checkpoints, their ancestry and scores, its log and previews."""
