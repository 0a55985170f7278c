"""Errors that the user can fix. The command line prints each as one line."""


class CoarsenRankError(Exception):
    """Base class of the errors whose cause the user can fix."""


class ConfigError(CoarsenRankError, ValueError):
    """A setting is unknown, has the wrong type or is out of range."""


class DataError(CoarsenRankError, ValueError):
    """The input cannot be read or fitted."""


class _RedactableMessage(str):
    """A message that contains source values, and a copy of it without them."""

    redacted_text: str


def build_redactable_message(prefix: str, values: str, suffix: str = "") -> str:
    """Concatenate a message whose `values` come from the source and must not be logged."""
    message = _RedactableMessage(prefix + values + suffix)
    message.redacted_text = f"{prefix}(withheld; `coarsenrank check` shows them){suffix}"
    return message


def get_redacted_message(message: object) -> str:
    """Return `message` without its source values, for a job to store or log."""
    return message.redacted_text if isinstance(message, _RedactableMessage) else str(message)
