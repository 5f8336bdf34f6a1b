"""Using a trained generator: sampling, editing, video, projection and export."""
