"""The likelihoods of the textbook models."""
