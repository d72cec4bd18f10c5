"""Each dataset's folder layout, read into question tables and image stores."""
