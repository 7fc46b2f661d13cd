#!/usr/bin/env python3
"""Tries each call that only looks on each kind of path, and prints what it gives.

It makes the tree of write_calls.py beneath the current folder. Its arguments are further paths.
"""
import ctypes
import fcntl
import os
import stat
import struct
import sys

from write_calls import AT_FDCWD, PATHS, SYS_OPENAT2, TOP, attempt, build, checked, demolish, libc


def describe(fd):
    status, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL)
    os.close(fd)
    return "%o %o" % (stat.S_IFMT(status.st_mode), flags & (os.O_ACCMODE | os.O_NONBLOCK))


def opener(flags):
    return lambda path: describe(checked(libc.open(path, flags | os.O_NONBLOCK)))


def opener2(resolve):
    how = struct.pack("QQQ", os.O_NONBLOCK, 0, resolve)
    return lambda path: describe(checked(libc.syscall(SYS_OPENAT2, AT_FDCWD, path, how, len(how))))


def enter(path):
    os.chdir(path)
    try:
        return os.path.samefile(".", os.path.join(TOP.encode(), path))
    finally:
        os.chdir(TOP)


def watch(path):
    fd = checked(libc.inotify_init())
    try:
        return checked(libc.inotify_add_watch(fd, path, 2))
    finally:
        os.close(fd)


CALLS = {
    "read": opener(0),
    "neither read nor write": opener(3),
    "no follow": opener(os.O_NOFOLLOW),
    "only a folder": opener(os.O_DIRECTORY),
    **{f"openat2 {resolve}": opener2(resolve) for resolve in (0, 2, 4, 8, 16)},
    "stat": lambda path: oct(stat.S_IFMT(os.stat(path).st_mode)),
    "lstat": lambda path: oct(stat.S_IFMT(os.lstat(path).st_mode)),
    "readlink": lambda path: bool(os.readlink(path)),
    **{f"access {how}": lambda path, how=how: checked(libc.access(path, how)) for how in (0, 1, 4)},
    "may write": lambda path: os.access(path, os.W_OK),
    "statfs": lambda path: bool(os.statvfs(path)),
    "attribute": lambda path: os.getxattr(path, "system.posix_acl_default").hex(),
    "attributes": lambda path: len(os.listxattr(path, follow_symlinks=False)),
    "times": lambda path: checked(libc.utimes(path, ctypes.c_void_p())),
    "watch": watch,
    "enter": enter,
    "run": lambda path: checked(libc.execv(path, (ctypes.c_char_p * 2)(path))),
}


def is_comparable(name, path):
    if name in ("times", "may write") and path.startswith(("/proc", "/dev", "/sys")):
        return False
    return "/proc/1/" not in path and (name, path) != ("run", "/usr/bin/env")


if __name__ == "__main__":
    build()
    for name, call in CALLS.items():
        for path in PATHS + sys.argv[1:]:
            if is_comparable(name, path):
                label = path.replace(TOP, "").replace(f"/proc/{os.getpid()}/", "/proc/PID/")[:70]
                print(name, label, attempt(call, path.encode()))
    demolish()
