"""Steps that prepare raw columns for an analysis."""
