"""The check that no verdict depends on an unconfirmed column that may follow the decision."""
