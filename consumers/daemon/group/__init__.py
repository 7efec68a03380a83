"""Workers in a consumer group, which share one model through a topic."""
