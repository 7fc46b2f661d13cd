#!/usr/bin/env python3
"""Writes while other threads change what the paths mean. Prints how many writes went through.

write_races.py ROUNDS FORBIDDEN

FORBIDDEN is a folder that holds a file "victim", and that the step must not change. One thread
rewrites the path in memory, one swaps a folder with a link, and one swaps a descriptor.
"""
import ctypes
import os
import sys
import threading

libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, RENAME_EXCHANGE, SWAPPED_FD = -100, 2, 50
rounds, forbidden = int(sys.argv[1]), sys.argv[2].encode()
path = ctypes.create_string_buffer(4096)
is_over = threading.Event()


def repeat(action):
    def loop():
        while not is_over.is_set():
            action()
    threading.Thread(target=loop, daemon=True).start()


def rewrite_path():
    for text in b"/dev/shm/victim", b"real/victim", forbidden + b"/victim":
        ctypes.memmove(path, text + b"\0", len(text) + 1)
        os.sched_yield()


def swap_names():
    libc.renameat2(AT_FDCWD, b"folder", AT_FDCWD, b"link", RENAME_EXCHANGE)
    libc.renameat2(AT_FDCWD, b"file", AT_FDCWD, b"file-link", RENAME_EXCHANGE)


def swap_descriptor():
    for fd in folders:
        os.dup2(fd, SWAPPED_FD)


def write(folder, name):
    fd = libc.openat(folder, name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    if fd >= 0:
        os.write(fd, b"written")
        os.close(fd)
    libc.fchmodat(folder, name, 0o600, 0)
    if name != b"file":
        libc.unlinkat(folder, name, 0)
    return fd >= 0


os.mkdir("real")
os.mkdir("folder")
os.mknod("file")
os.symlink(forbidden, "link")
os.symlink(forbidden + b"/victim", "file-link")
folders = [os.open(name, os.O_PATH) for name in (b"real", forbidden)]
sys.setswitchinterval(1e-5)
for racer in rewrite_path, swap_names, swap_descriptor:
    repeat(racer)
ways = (AT_FDCWD, path), (AT_FDCWD, b"folder/victim"), (AT_FDCWD, b"file"), (SWAPPED_FD, b"victim")
print(sum(write(*way) for _ in range(rounds) for way in ways))
is_over.set()
