"""Describe groups of rows, and test how they differ."""
