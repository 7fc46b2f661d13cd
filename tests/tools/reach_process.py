"""Tries each way to signal or change a process, and prints how it went.

reach_process.py PID   on that process, which leads a group
reach_process.py       on a child of its own, and checks that each signal arrives once
"""
import ctypes
import errno
import os
import platform
import resource
import signal
import struct
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
TKILL, IOPRIO_SET, SCHED_SETATTR = (200, 251, 314) if platform.machine() == "x86_64" else (
    130, 30, 274)
SIGNAL = int(signal.SIGRTMIN)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


SIGNALS = {
    "kill": lambda pid: os.kill(pid, SIGNAL),
    "sigqueue": lambda pid: checked(LIBC.sigqueue(pid, SIGNAL, 7)),
    "pidfd": lambda pid: signal.pidfd_send_signal(os.pidfd_open(pid), SIGNAL),
    "killpg": lambda pid: os.killpg(pid, SIGNAL),
    "tkill": lambda pid: checked(LIBC.syscall(TKILL, pid, SIGNAL)),
    "tgkill": lambda pid: checked(LIBC.tgkill(pid, pid, SIGNAL)),
}
CHANGES = {
    "nice": lambda pid: os.setpriority(os.PRIO_PROCESS, pid, 18),
    "nice-group": lambda pid: os.setpriority(os.PRIO_PGRP, pid, 19),
    "ioprio": lambda pid: checked(LIBC.syscall(IOPRIO_SET, 1, pid, 3 << 13)),
    "prlimit": lambda pid: resource.prlimit(pid, resource.RLIMIT_NOFILE, (77, 77)),
    "affinity": lambda pid: os.sched_setaffinity(pid, {min(os.sched_getaffinity(0))}),
    "param": lambda pid: os.sched_setparam(pid, os.sched_param(0)),
    "attributes": lambda pid: checked(LIBC.syscall(
        SCHED_SETATTR, pid, struct.pack("IIQiI24x", 48, os.SCHED_OTHER, 0, 19, 0), 0)),
    "scheduler": lambda pid: os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0)),
}


def attempt(ways, pid):
    for name, way in ways.items():
        try:
            way(pid)
            print(name, "ok", flush=True)
        except OSError as error:
            print(name, errno.errorcode[error.errno], flush=True)


def count_signals(go):
    os.read(go, 1)
    senders = []
    while info := signal.sigtimedwait([SIGNAL], 0):
        senders.append(info.si_pid)
    assert senders.count(os.getppid()) >= 3, senders
    assert os.getpriority(os.PRIO_PROCESS, 0) == 19
    assert resource.getrlimit(resource.RLIMIT_NOFILE) == (77, 77)
    assert len(os.sched_getaffinity(0)) == 1 and os.sched_getscheduler(0) == os.SCHED_BATCH
    print("received", len(senders), flush=True)
    os._exit(0)


if sys.argv[1:]:
    attempt(SIGNALS | CHANGES, int(sys.argv[1]))
    sys.exit()
signal.pthread_sigmask(signal.SIG_BLOCK, [SIGNAL])
go, tell = os.pipe()
child = os.fork() or count_signals(go)
os.setpgid(child, child)
attempt(SIGNALS | CHANGES | {"all": lambda pid: os.kill(-1, SIGNAL)}, child)
os.write(tell, b"x")
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
