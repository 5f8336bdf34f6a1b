"""Other trainers' files, converted to checkpoints that hold only networks."""
