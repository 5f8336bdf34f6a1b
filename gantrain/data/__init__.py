"""From folders, archives, arrays and videos to batches of pixels. Nothing here imports torch."""
