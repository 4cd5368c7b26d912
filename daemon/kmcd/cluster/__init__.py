"""How workers share the valuation: a consumer group, and two topics of their own."""
