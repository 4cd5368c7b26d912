"""From the interactions topic into the store."""
