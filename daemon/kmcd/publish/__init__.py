"""From values to the flags, metrics and dead-letters topics."""
