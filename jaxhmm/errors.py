"""The one exception that jaxhmm raises on purpose."""


class InputError(ValueError):
    """A model, prior, data set, design or folder that cannot be used. The message says why."""
