"""Who may use a file.

What replaces a file takes over its owner, mode, ACL and extended attributes.
"""

import ctypes
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

_UNCHANGED = -1  # for chown
_COPYFILE_ACL = 1  # flags of macOS's copyfile
_COPYFILE_XATTR = 4


def take_over_access(old: Path, new: Path) -> None:
    """In a new folder, what has no counterpart in the old follows that folder, or a file in it."""
    old_file = _first_file_in(old) if old.is_dir() else old
    contents = list(new.rglob("*")) if new.is_dir() else []
    for path in [*contents, new]:
        counterpart = old / path.relative_to(new)
        if counterpart.exists() and counterpart.is_dir() == path.is_dir():
            _copy_access(counterpart, path)
        elif path.is_dir():
            _copy_access(old, path)
        elif old_file is not None:
            _copy_access(old_file, path)


def _first_file_in(folder: Path) -> Path | None:
    return next((path for path in sorted(folder.iterdir()) if path.is_file()), None)


def _copy_access(old: Path, new: Path) -> None:
    """Each step is done as far as this user and this file system allow."""
    if sys.platform != "win32":
        owner = old.stat()
        with suppress(OSError):
            os.chown(new, _UNCHANGED, owner.st_gid)
        with suppress(OSError):
            os.chown(new, owner.st_uid, _UNCHANGED)
    if sys.platform == "linux":  # where an ACL is an extended attribute
        with suppress(OSError):
            old_names = set(os.listxattr(old))
            for name in old_names.union(os.listxattr(new)):
                with suppress(OSError):
                    if name in old_names:
                        os.setxattr(new, name, os.getxattr(old, name))
                    else:  # such as an ACL from the folder, which would let others in
                        os.removexattr(new, name)
    elif sys.platform == "darwin":
        flags = _COPYFILE_ACL | _COPYFILE_XATTR
        ctypes.CDLL(None).copyfile(os.fsencode(old), os.fsencode(new), None, flags)
    with suppress(OSError):
        shutil.copymode(old, new)
