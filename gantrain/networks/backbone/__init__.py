"""The frozen pretrained feature network."""
