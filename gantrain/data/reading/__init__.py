"""From one file or array to the pixels that the cache stores."""
