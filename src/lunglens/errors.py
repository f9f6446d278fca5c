"""The errors that LungLens raises on purpose. Each message is written for the user."""


class LungLensError(Exception):
    """Base of every error that LungLens raises on purpose."""


class ReadError(LungLensError):
    """A file or study cannot be read; the message names it and the cause."""


class DataError(LungLensError):
    """A labelled data set cannot be used as given."""


class ModelError(LungLensError):
    """A model folder is missing, damaged or too new."""


class UsageError(LungLensError):
    """An option or recipe asks for something that cannot be done."""
