"""Exact nearest neighbours: a tree of distinct rows, its search, and the vote."""
