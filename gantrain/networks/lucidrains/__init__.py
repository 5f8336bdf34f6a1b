"""The networks of stylegan2_pytorch, for the models that it trained."""
