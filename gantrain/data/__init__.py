"""From the user's folders and archives to batches of pixels. Nothing here imports torch."""
