"""The public models, one to a file, and what they share."""

MODEL_CLASSES = {
    "adaptive": "AdaptiveNB",
    "multinomial": "MultinomialNB",
    "bernoulli": "BernoulliNB",
    "complement": "ComplementNB",
    "categorical": "CategoricalNB",
    "gaussian": "GaussianNB",
    "mixed": "MixedNB",
}
"""Each model's name, which is also its file's, maps to its class.

The catalog, `--model` and the package's exports come from this list, which imports no model.
"""
