"""Makes cases from text files and from tables. It never guesses an order, because a wrong one leaks the future."""
