"""Whether a folder's file system can lock files."""

import sys
import tempfile
from pathlib import Path


def has_locks(folder: Path) -> bool:
    """Ask this before using filelock, since some Lustre and NFS mounts have no `flock`.

    There, filelock raises, spins, or makes a marker that outlives a dead node, depending on its
    version.
    """
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as trial:
        try:
            fcntl.flock(trial.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:  # nobody else can hold a new file's lock
            return False
    return True
