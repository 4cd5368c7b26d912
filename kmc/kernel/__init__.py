"""The compiled core: build a query's game, draw its moves, and credit each marginal."""
