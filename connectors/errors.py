"""Errors that the command line prints as one message, with no traceback."""


class UserError(ValueError):
    """The arguments, the settings or the data are invalid. Exit status 2."""


class OperationalError(RuntimeError):
    """A failure outside the caller's control, such as an I/O error. Exit status 1."""


class BrokerUnavailableError(OperationalError):
    """No broker responded, or an output cannot be read. A retry may succeed."""


class CorruptDataError(OperationalError):
    """Stored bytes are malformed or do not match their checksum."""


class FencedError(OperationalError):
    """Another trainer has committed to the output, so the model in memory is stale."""


class StoppedError(OperationalError):
    """A stop signal interrupted a wait."""

    has_uncommitted_work = (
        False  # True if samples were learned but not committed; the next run repeats them.
    )
