"""Everything that happens around the step, on the same interface as users' callbacks."""
