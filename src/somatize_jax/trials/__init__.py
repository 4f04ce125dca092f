"""All that the loops share: the table of trials, and what reads it."""
