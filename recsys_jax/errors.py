"""The errors that the package raises on purpose."""


class InputError(ValueError):
    """Bad data, settings or paths. The message names the cause and the cure."""


class DivergedError(ArithmeticError):
    """Training reached a loss that is not finite. It ends one cell, not the study."""


class UnknownItemsWarning(UserWarning):
    """A cart holds ids that the model was not trained on."""
