"""The networks. A checkpoint names each by its kind, with the arguments that build it."""
