"""The tests for a network policy, to whose likelihood ratio χ² does not apply."""
