"""The one loop, and the learner in the middle of it."""
