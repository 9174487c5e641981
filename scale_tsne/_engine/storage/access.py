"""Who may use a file. What replaces a file takes over its owner, mode, ACL and extended attributes."""

import ctypes
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path


def take_over_access(old: Path, new: Path) -> None:
    """Inside a new folder, what has no counterpart in the old one follows that folder, or a file in it."""
    old_file = next((path for path in sorted(old.iterdir()) if path.is_file()), None) if old.is_dir() else old
    for path in [*(new.rglob("*") if new.is_dir() else ()), new]:
        model: Path | None = old / path.relative_to(new)
        if not (model and model.exists() and model.is_dir() == path.is_dir()):
            model = old if path.is_dir() else old_file
        if model is not None:
            _copy_access(model, path)


def _copy_access(old: Path, new: Path) -> None:
    """Each step is done as far as this user and this file system allow."""
    if sys.platform != "win32":
        for owner in ((-1, old.stat().st_gid), (old.stat().st_uid, -1)):
            with suppress(OSError):
                os.chown(new, *owner)
    if sys.platform == "linux":  # where an ACL is an extended attribute
        with suppress(OSError):
            for name in {*os.listxattr(old), *os.listxattr(new)}:
                with suppress(OSError):
                    if name in os.listxattr(old):
                        os.setxattr(new, name, os.getxattr(old, name))
                    else:  # such as an ACL from the folder, which would let others in
                        os.removexattr(new, name)
    elif sys.platform == "darwin":
        copyfile_acl, copyfile_xattr = 1, 4
        ctypes.CDLL(None).copyfile(os.fsencode(old), os.fsencode(new), None, copyfile_acl | copyfile_xattr)
    with suppress(OSError):
        shutil.copymode(old, new)
