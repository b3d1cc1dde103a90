"""What every analysis builds on: the step contract, tables and formulas."""
