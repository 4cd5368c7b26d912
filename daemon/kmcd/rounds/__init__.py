"""From the store to values: the corpus in memory, rounds of valuation, and their merging."""
