"""Recognising that memory ran out, without importing JAX."""


class BatchTooLargeError(MemoryError):
    """A study's batch does not fit in memory even alone. The message says which."""


def is_out_of_memory(error: BaseException) -> bool:
    """XLA raises no `MemoryError`. It says so in the text of a `RuntimeError` or `ValueError`."""
    if isinstance(error, MemoryError):
        return True
    text = str(error)
    is_from_xla = isinstance(error, RuntimeError | ValueError)
    return is_from_xla and ("RESOURCE_EXHAUSTED" in text or "out of memory" in text.lower())
