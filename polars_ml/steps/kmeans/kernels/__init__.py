"""K-means on arrays: a search among a few thousand rows, then Lloyd's passes over all of them."""
