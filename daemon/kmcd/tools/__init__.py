"""Commands that work beside a daemon rather than in it."""
