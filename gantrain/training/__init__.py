"""The step, the run around it, and their parts."""
