"""Standard output and standard error that never stop a command."""

import errno
import io
import sys
from typing import Any, TextIO

_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


class _Pipe(io.FileIO):
    """Drops what is written once the reader has gone, as `head` does after ten lines."""

    has_failed = False

    def write(self, data: Any) -> int:
        if not self.has_failed:
            try:
                return super().write(data)
            except OSError as error:
                self.has_failed = True  # so that a full disk is not reported again at the exit
                if error.errno not in _CLOSED_PIPE:
                    raise
        return len(data)


def print_safely() -> None:
    """Let a command finish, and write its files, whatever happens to what it prints.

    A character that the stream's encoding lacks is printed as an escape, such as `\\u0142`.
    """
    sys.stdout = _tolerant(sys.stdout)
    sys.stderr = _tolerant(sys.stderr)


def _tolerant(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="backslashreplace")
    if stream.isatty() or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    # Line by line, so that a failure such as a full disk is met while it can still be reported.
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)
