"""POSIX permissions that make a copy no more readable than its sources. Windows inherits the directory's."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def copy_permissions(original: Path, replacement: Path) -> None:
    """Give `replacement` the mode of `original` and, where the process may, its owner and group."""
    if sys.platform == "win32":
        return
    status = original.stat()
    for uid, gid in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(replacement, uid, gid)
    _set_mode(replacement, status.st_mode & 0o777)
    restrict_permissions(replacement, [original], original.parent)


def restrict_permissions(path: Path, sources: Iterable[Path], output_directory: Path) -> None:
    """Remove from `path` the access of everyone but its owner who cannot read one of the `sources`.

    Args:
        path: A file or directory that this process created.
        sources: The files that its content comes from.
        output_directory: The directory that will contain it.
    """
    if sys.platform == "win32":
        return
    output_directory = output_directory.resolve()
    shared_directories = {output_directory, *output_directory.parents}
    for source in map(Path.resolve, sources):
        if not source.exists():
            continue
        # A private directory protects its files whatever their own modes are.
        private_parents = [parent for parent in source.parents if parent not in shared_directories]
        _restrict_to_source(path, source, stat.S_IROTH)
        for directory in private_parents:
            _restrict_to_source(path, directory, stat.S_IXOTH)


def match_directory_mode(directory: Path, file: Path) -> None:
    """Give a private temporary `directory` the access that the umask gave to a new `file` in it."""
    if sys.platform != "win32":
        mode = file.stat().st_mode & 0o666
        _set_mode(directory, mode | (mode & 0o444) >> 2 | directory.stat().st_mode & stat.S_ISGID)


def _restrict_to_source(path: Path, source: Path, other_bit: int) -> None:
    """Keep a class of users only if `source` grants it `other_bit`, or that bit's group equivalent."""
    status, source_status = path.stat(), source.stat()
    group_allowed = bool(source_status.st_mode & other_bit << 3)
    others_allowed = bool(source_status.st_mode & other_bit)
    if group_allowed and others_allowed:
        return
    if group_allowed and status.st_gid != source_status.st_gid:
        with suppress(OSError):
            os.chown(path, -1, source_status.st_gid)
    mode = stat.S_IMODE(status.st_mode) & ~stat.S_IRWXO
    if not group_allowed or path.stat().st_gid != source_status.st_gid or _has_access_list(source):
        mode &= ~stat.S_IRWXG
    _set_mode(path, mode)


def _has_access_list(path: Path) -> bool:
    """With an ACL, the group bits are its mask and do not describe the owning group."""
    if sys.platform == "linux":
        with suppress(OSError):
            return "system.posix_acl_access" in os.listxattr(path)
    return False


def _set_mode(path: Path, mode: int) -> None:
    with suppress(PermissionError, NotImplementedError):  # FAT and some network mounts have no modes
        path.chmod(mode)
