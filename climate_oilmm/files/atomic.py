"""Writing that either finishes or leaves no trace."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path to write to, and move it to `path` once the block has succeeded.

    If the block fails or is interrupted, what it wrote is removed and whatever was at `path` is
    untouched. The block may write a file or a folder, such as a Zarr store. A file never replaces
    a folder; before writing a folder, the caller decides whether the old one may go. What a
    killed writer left behind is cleared by the next write to the same path.
    """
    # Through a link, it is the file behind it that is replaced.
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    _clear_abandoned(target)
    # A rename is atomic only within one file system, so the draft lies beside the target.
    with (
        tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as scratch,
        _try_lock(Path(scratch, target.name)),
    ):
        draft = Path(scratch, target.name)
        try:
            yield draft
        except (RuntimeError, OSError) as error:
            # netCDF reports a full disk as its own failure, without the cause.
            if not (str(error).startswith("NetCDF") or getattr(error, "errno", 0) in _NO_ROOM):
                raise
            message = f"Could not write {path} ({error}). Check that the disk has room."
            raise OSError(message) from error
        if draft.is_dir() and target.is_dir():
            _swap_folders(draft, target)
            return
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, draft)
        os.replace(draft, target)


@contextmanager
def _try_lock(draft: Path) -> Iterator[bool]:
    """Try for a draft's lock, which the system frees however its holder ends."""
    lock = FileLock(f"{draft}.lock", timeout=0)
    with suppress(OSError, NotImplementedError):  # It is held, or the file system has no locks.
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        lock.release()


def _clear_abandoned(target: Path) -> None:
    for scratch in target.parent.glob(".writing-*"):
        draft = scratch / target.name
        if scratch.is_symlink() or not (os.path.exists(draft) or os.path.exists(f"{draft}.lock")):
            continue
        old = f"{draft}.old"
        with _try_lock(draft) as abandoned:
            if abandoned and os.path.exists(old) and not target.exists():
                os.replace(old, target)
        if abandoned:
            shutil.rmtree(scratch, ignore_errors=True)


def _swap_folders(draft: Path, target: Path) -> None:
    # A folder with contents cannot be renamed over, so the old one steps aside first.
    old = draft.with_name(f"{draft.name}.old")
    try:
        os.replace(target, old)
        os.replace(draft, target)
    finally:
        if not target.exists():
            os.replace(old, target)
