"""One module, or folder, per analysis. `base` says what a step provides."""
