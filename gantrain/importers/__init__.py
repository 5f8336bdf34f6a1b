"""Other trainers' files, read as checkpoints that hold networks and nothing else."""
