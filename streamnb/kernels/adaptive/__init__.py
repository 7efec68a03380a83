"""AdaptiveNB's views of a message, their blend, and the tuning of the blend's weights.

Start with `view.py`, which says what a view is, and `variant.py`, which puts the model together.
"""
