"""The errors that quietct raises on purpose. Their messages are written for users."""


class QuietctError(Exception):
    """The base of quietct's errors. Its message says what is wrong, and what to do.

    Every error that quietct raises on purpose is one of these.

    Examples:
        >>> import quietct
        >>> try:
        ...     quietct.load_model("no-such-model.npz")
        ... except quietct.QuietctError as error:
        ...     print(error)
        there is no model at no-such-model.npz: give a saved model or a result
    """


class InputError(QuietctError, ValueError):
    """Bad pixels, files or settings: trying again will not help. It is a `ValueError` too.

    Examples:
        >>> import quietct
        >>> try:
        ...     quietct.omp([[1.0]], [[1.0]], max_atoms=0)
        ... except quietct.InputError as error:
        ...     print(error)
        max_atoms is 0: give 1 or more
    """
