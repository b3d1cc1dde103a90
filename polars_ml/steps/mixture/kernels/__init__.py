"""The arithmetic of a mixture, on arrays."""
