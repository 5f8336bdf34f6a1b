"""StyleGAN2's networks. Tensors have the names that NVIDIA's files use."""
