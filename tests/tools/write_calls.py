#!/usr/bin/env python3
"""Tries each call that writes on each kind of path, and prints its errno and what it changed.

It works beneath the current folder. Two runs that print the same could not be told apart.
"""
import ctypes
import errno
import fcntl
import os
import shutil
import stat
import struct

libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH, SYS_OPENAT2 = -100, 0x400, 0x1000, 437
FOLDER_FD, FILE_FD, REMOVED_FD = 50, 51, 52
TOP = os.path.join(os.getcwd(), "tree")

PATHS = [
    "new", "new/", "file", "file/", "file/x", "folder", "folder/", "folder/.", "folder/..", "empty",
    "empty//", "folder//new", "folder/../new", "missing/new", "missing/../new", "", ".", "/",
    "to-file", "to-file/", "to-folder", "to-folder/", "to-folder/new", "to-folder/../new",
    "dangling", "dangling/", "to-missing-folder", "to-slash", "loop", "loop/x", "absolute/new",
    "fifo", "read-only", "shut/new", "unsearchable/new", "setgid/new", "acl/new", "x" * 256,
    "y/" * 2100, f"{TOP}/new", f"/../..{TOP}/new", "/usr/new", "/usr/bin/env", "/proc/self/cwd/new",
    f"/proc/self/root{TOP}/file", f"/proc/self/fd/{FOLDER_FD}/new", f"/dev/fd/{FILE_FD}",
    f"/proc/thread-self/fd/{FILE_FD}", f"/proc/{os.getpid()}/fd/{FILE_FD}",
    f"/proc/self/fd/{REMOVED_FD}", "/proc/self/fd/99", "/proc/1/cwd/new",
]


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def describe(fd):
    flags = fcntl.fcntl(fd, fcntl.F_GETFL), fcntl.fcntl(fd, fcntl.F_GETFD), os.fstat(fd).st_mode
    os.close(fd)
    return "fd %d %o %o %o" % (fd, flags[0] & ~(os.O_NOFOLLOW | os.O_DIRECTORY), *flags[1:])


def opener(flags):
    return lambda path: describe(checked(libc.open(path, flags | os.O_NONBLOCK, 0o666)))


def opener2(resolve):
    how = struct.pack("QQQ", os.O_RDWR | os.O_CREAT, 0o640, resolve)
    return lambda path: describe(checked(libc.syscall(SYS_OPENAT2, AT_FDCWD, path, how, len(how))))


def renamer(source, flags):
    return lambda path: checked(libc.renameat2(AT_FDCWD, source, AT_FDCWD, path, flags))


CALLS = {
    "write": opener(os.O_WRONLY),
    "create": opener(os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_CLOEXEC),
    "append": lambda path: describe(os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT)),
    "create to read": opener(os.O_CREAT),
    "exclusive": opener(os.O_WRONLY | os.O_CREAT | os.O_EXCL),
    "no follow": opener(os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW),
    "only a folder": opener(os.O_WRONLY | os.O_DIRECTORY),
    "nameless": opener(os.O_WRONLY | os.O_TMPFILE),
    "nameless, no follow": opener(os.O_WRONLY | os.O_TMPFILE | os.O_NOFOLLOW),
    "bare path": opener(os.O_PATH | os.O_CREAT | os.O_WRONLY),
    **{f"openat2 {resolve}": opener2(resolve) for resolve in (0, 1, 2, 4, 8, 16, 1 << 20)},
    "truncate": lambda path: os.truncate(path, 1),
    "mkdir": os.mkdir,
    "mkfifo": os.mkfifo,
    "mknod": os.mknod,
    "device": lambda path: os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(1, 3)),
    "symlink": lambda path: os.symlink("text", path),
    "link to": lambda path: os.link("file", path),
    "link from": lambda path: checked(libc.link(path, b"folder/other")),
    "link through": lambda path: checked(
        libc.linkat(AT_FDCWD, path, AT_FDCWD, b"folder/other", AT_SYMLINK_FOLLOW)),
    "rename from": lambda path: os.rename(path, "empty/other"),
    "rename to": renamer(b"file", 0),
    "rename folder to": renamer(b"empty", 0),
    "no replace": renamer(b"file", 1),
    "exchange": renamer(b"file", 2),
    "unlink": os.unlink,
    "rmdir": os.rmdir,
    "chmod": lambda path: os.chmod(path, 0o751),
}


def build():
    os.mkdir(TOP)
    os.chdir(TOP)
    for name in "folder", "empty", "shut", "unsearchable", "setgid", "acl":
        os.mkdir(name)
    for name in "file", "folder/inner", "read-only", "removed":
        with open(name, "w") as file:
            file.write("text")
    links = {"to-file": "file", "to-folder": "folder", "dangling": "folder/made", "loop": "loop",
             "to-missing-folder": "missing/made", "to-slash": "made/", "absolute": f"{TOP}/folder"}
    for name, text in links.items():
        os.symlink(text, name)
    os.mkfifo("fifo")
    modes = {"read-only": 0o444, "shut": 0o555, "unsearchable": 0o600, "setgid": 0o2755}
    for name, mode in modes.items():
        os.chmod(name, mode)
    entries = b"".join(struct.pack("HHi", tag, 7, -1) for tag in (1, 4, 32))
    try:
        os.setxattr("acl", "system.posix_acl_default", struct.pack("I", 2) + entries)
    except OSError as error:
        assert error.errno == errno.EOPNOTSUPP
    for number, name in (FOLDER_FD, "folder"), (FILE_FD, "file"), (REMOVED_FD, "removed"):
        fd = os.open(name, os.O_RDONLY)
        os.dup2(fd, number)
        os.close(fd)
    os.unlink("removed")


def demolish():
    os.chdir(os.path.dirname(TOP))
    os.chmod(TOP, 0o700)
    shutil.rmtree(TOP)


def listing(folder="."):
    for entry in os.scandir(folder):
        status = entry.stat(follow_symlinks=False)
        is_folder = stat.S_ISDIR(status.st_mode)
        yield entry.path, oct(status.st_mode), 0 if is_folder else (status.st_size, status.st_nlink)
        if is_folder:
            yield from listing(entry.path)


def attempt(call, *arguments):
    try:
        return call(*arguments) or "done"
    except OSError as error:
        return errno.errorcode[error.errno]


def link_nameless():
    fd = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666)
    checked(libc.linkat(AT_FDCWD, b"/proc/self/fd/%d" % fd, AT_FDCWD, b"named", AT_SYMLINK_FOLLOW))
    os.fchmod(fd, 0o700)
    return oct(os.stat("named").st_mode)


def write_past_longest_path():
    for _ in range(25):
        os.mkdir("d" * 200)
        os.chdir("d" * 200)
    os.close(os.open("deep", os.O_CREAT | os.O_WRONLY))
    os.chmod("deep", 0o600)
    os.unlink("deep")
    for _ in range(25):
        os.chdir("..")
        os.rmdir("d" * 200)


def write_in_removed_folder():
    os.mkdir("gone")
    fd = os.open("gone", os.O_RDONLY)
    os.rmdir("gone")
    os.mkdir("new", dir_fd=fd)


OTHERS = {
    "link a nameless file": link_nameless,
    "past the longest path": write_past_longest_path,
    "in a removed folder": write_in_removed_folder,
    "from a closed descriptor": lambda: os.mkdir("new", dir_fd=99),
    "from a file": lambda: os.mkdir("new", dir_fd=FILE_FD),
    "from a folder": lambda: os.mkdir("../beside", dir_fd=FOLDER_FD),
    "bad address": lambda: checked(libc.mkdir(ctypes.c_void_p(8), 0)),
    "bad flags": lambda: checked(libc.unlinkat(AT_FDCWD, b"missing/x", 1)),
    "negative length": lambda: os.truncate("missing/x", -1),
    "empty link": lambda: os.symlink("", "link"),
    "fchmod of a bare path": lambda: os.fchmod(os.open("file", os.O_PATH), 0o600),
    "fchmod of a removed file": lambda: os.fchmod(REMOVED_FD, 0o600),
    "into itself": lambda: os.rename("folder", "folder/inside"),
    "across mounts": lambda: os.rename("file", "/dev/shm/file"),
}


def main():
    os.umask(0o027)
    build()
    fresh = set(listing())
    for name, call in CALLS.items():
        for path in PATHS:
            result = attempt(call, path.encode())
            now = set(listing())
            print(name, path[:60].replace(TOP, ""), result, sorted(now ^ fresh))
            if now != fresh:
                demolish()
                build()
    for name, call in OTHERS.items():
        print(name, attempt(call))
    demolish()


if __name__ == "__main__":
    main()
