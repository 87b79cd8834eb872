"""Shows a folder as a disk that keeps the case of names and ignores it, as WSL's /mnt/c does.

Usage: caseless_disk.py FOLDER MOUNT_POINT
"""

import os
import sys

from mfusepy import FUSE, Operations

_STATUS = ("st_mode", "st_nlink", "st_size", "st_uid", "st_gid", "st_ino")


def real(path):
    found = sys.argv[1]
    for part in filter(None, path.split("/")):
        names = os.listdir(found) if os.path.isdir(found) else []
        found += "/" + next((name for name in names if name.lower() == part.lower()), part)
    return found


def on_real_path(function):
    return lambda self, path, *arguments: function(real(path), *arguments) or 0


class Caseless(Operations):
    use_ns = True
    chmod = on_real_path(os.chmod)
    chown = on_real_path(os.lchown)
    mkdir = on_real_path(os.mkdir)
    mknod = on_real_path(os.mknod)
    open = on_real_path(os.open)
    readlink = on_real_path(os.readlink)
    rmdir = on_real_path(os.rmdir)
    unlink = on_real_path(os.unlink)

    def getattr(self, path, handle=None):
        status = os.fstat(handle) if handle else os.lstat(real(path))
        times = {f"st_{kind}time": getattr(status, f"st_{kind}time_ns") for kind in "acm"}
        return {name: getattr(status, name) for name in _STATUS} | times

    def readdir(self, path, handle):
        return [".", "..", *os.listdir(real(path))]

    def create(self, path, mode, flags=None):
        return os.open(real(path), os.O_RDWR | os.O_CREAT, mode)

    def rename(self, old, new):
        folder, name = os.path.split(new)
        is_respelled = real(old) == real(new)
        os.rename(real(old), f"{real(folder)}/{name}" if is_respelled else real(new))

    def symlink(self, path, target):
        os.symlink(target, real(path))

    def utimens(self, path, times=None):
        os.utime(real(path), follow_symlinks=False, **({"ns": times} if times else {}))

    def truncate(self, path, length, handle=None):
        os.truncate(real(path), length)

    def read(self, path, size, offset, handle):
        return os.pread(handle, size, offset)

    def write(self, path, data, offset, handle):
        return os.pwrite(handle, data, offset)

    def release(self, path, handle):
        os.close(handle)


FUSE(Caseless(), sys.argv[2], foreground=True, nothreads=True, entry_timeout=0, attr_timeout=0)
