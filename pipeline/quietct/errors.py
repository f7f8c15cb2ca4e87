"""The errors that quietct raises on purpose. Their messages are written for users."""


class QuietctError(Exception):
    """A fault whose message gives the thing, the value found and the remedy."""


class InputError(QuietctError, ValueError):
    """Bad pixels, files or settings: trying again will not help."""
