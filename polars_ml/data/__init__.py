"""From Polars to blocks of numbers: column choice, input checks and block sources."""
