"""Errors whose text is written for the user: one line, naming the cause and the way on."""


class StreamnbError(Exception):
    """The job cannot go on. The command line exits with status 1."""


class SettingsError(StreamnbError, ValueError):
    """A setting is wrong, or would be ignored. The command line exits with status 2."""


class ModelFileError(StreamnbError, ValueError):
    """A model file is damaged, too new, or needs something that was not supplied."""


class LimitError(StreamnbError, ValueError):
    """A model has no room for so many classes or fields."""


class Interrupted(StreamnbError):
    """An outage, an abort or fencing stopped a stream, which can go on from its last commit."""
