"""Errors whose text is written for the user: one line, naming the cause and the remedy."""


class StreamnbError(Exception):
    """The base of streamnb's errors. The command line exits with status 1."""


class SettingsError(StreamnbError, ValueError):
    """A setting is wrong, or would be ignored. The command line exits with status 2.

    >>> import streamnb
    >>> streamnb.MultinomialNB(half_life=0)
    Traceback (most recent call last):
    streamnb.errors.SettingsError: half_life must be more than 0
    """


class ModelFileError(StreamnbError, ValueError):
    """A model file is damaged, too new, or needs something that was not supplied.

    >>> import streamnb
    >>> streamnb.loads(b"some other file")
    Traceback (most recent call last):
    streamnb.errors.ModelFileError: the model is not a streamnb model
    """


class LimitError(StreamnbError, ValueError):
    """A model has no room for so many classes or fields.

    >>> import streamnb
    >>> streamnb.MultinomialNB().learn_many(["text"] * 20_000, range(20_000))
    Traceback (most recent call last):
    streamnb.errors.LimitError: a model has at most 10,000 classes: is the label an id?
    """


class Interrupted(StreamnbError):
    """An outage, an abort or fencing stopped a stream, which can go on from its last commit."""


class Forbidden(StreamnbError):
    """A Kafka cluster's ACLs do not allow what was asked."""


class SettingsRefused(StreamnbError):
    """A Kafka cluster will not create a topic with the settings that were asked for."""


class Rebalanced(Exception):
    """A consumer group is sharing out its partitions again, and its members must join anew."""
