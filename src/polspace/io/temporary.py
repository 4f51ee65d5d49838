"""Temporary directories whose names identify their process, so that a later run can remove stale ones."""

import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

ABANDONED_AFTER_SECONDS = 7 * 24 * 3600
"""The age at which an output is stale although its process cannot be checked. Writing one takes minutes."""

_PROCESS_SUFFIX = re.compile(r"(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{12}")


@contextmanager
def create_temporary_directory(parent: Path, prefix: str) -> Iterator[Path]:
    """Create a directory that only its owner can enter, and remove it on exit unless it was renamed.

    Raises:
        OSError: It cannot be created in `parent`.
    """
    directory = parent.absolute() / f"{prefix}{_get_host_id()}-{os.getpid()}-{os.urandom(6).hex()}"
    try:
        # On Windows, mode 0o700 sets an ACL that a file keeps after it is moved out.
        directory.mkdir(mode=0o777 if sys.platform == "win32" else 0o700)
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_stale_directories(parent: Path, prefix: str, *, short_lived: bool = True) -> None:
    """Remove the directories that `create_temporary_directory` made for this user's dead processes.

    Args:
        parent, prefix: As for `create_temporary_directory`.
        short_lived: Whether age alone shows that a directory of another host is stale.
    """
    with suppress(OSError):
        for name in os.listdir(parent):
            if name.startswith(prefix) and (match := _PROCESS_SUFFIX.fullmatch(name, len(prefix))):
                with suppress(OSError):  # another run may remove it first
                    if _is_stale(parent / name, match["host"], int(match["pid"]), short_lived):
                        shutil.rmtree(parent / name)


def _is_stale(directory: Path, host_id: str, pid: int, short_lived: bool) -> bool:
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or (sys.platform != "win32" and status.st_uid != os.geteuid()):
        return False
    if host_id != _get_host_id():
        return short_lived and time.time() - status.st_mtime > ABANDONED_AFTER_SECONDS
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _get_host_id() -> str:
    """Identify the scope of process IDs: the host and, in a container, its PID namespace."""
    import socket

    scope = socket.gethostname()
    with suppress(OSError):
        scope += os.readlink("/proc/self/ns/pid")
    return f"{crc32(scope.encode(errors='replace')):08x}"
