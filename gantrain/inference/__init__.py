"""Using a trained generator. Nothing here needs the data, the backbone or the network."""
