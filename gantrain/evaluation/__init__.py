"""How like the real pictures a set of samples is."""
