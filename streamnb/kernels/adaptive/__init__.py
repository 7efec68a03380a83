"""AdaptiveNB's views of a message, their blend, and the tuning of the blend's weights."""
