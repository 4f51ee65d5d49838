"""Result objects for one agent, for the rounds of a study and for several subjects."""
