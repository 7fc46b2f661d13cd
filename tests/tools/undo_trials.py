#!/usr/bin/env python3
"""Random steps, undone, and compared with what the tree held before each.

Usage: undo_trials.py FIRST_SEED COUNT. Each trial builds a tree, runs checked steps of random
operations on it, and undoes them in several ways. Some steps and undos are killed on the way.
"""

import json
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time

# Runs inside the step. Operations that the tree does not allow just fail.
STEP = r"""
import ctypes, json, os, shutil, sys
held = []
renameat2 = ctypes.CDLL(None).renameat2
def write(path, mode, text):
    if not os.path.exists(path) or os.path.isfile(path):
        with open(path, mode) as file:
            file.write(text)
def keep_time(path, text):
    old = os.stat(path)
    write(path, "r+", text[: old.st_size])
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
def hold(path):
    if not os.path.exists(path) or os.path.isfile(path):
        held.append(open(path, "a"))
operations = {
    "write": lambda a, b, text: write(a, "w", text),
    "append": lambda a, b, text: write(a, "a", text),
    "keep_time": lambda a, b, text: keep_time(a, text),
    "hold": lambda a, b, text: hold(a),
    "truncate": lambda a, b, text: os.truncate(a, 2),
    "unlink": lambda a, b, text: os.unlink(a),
    "remove": lambda a, b, text: os.path.isdir(a) and shutil.rmtree(a),
    "mkdir": lambda a, b, text: os.mkdir(a),
    "fifo": lambda a, b, text: os.mkfifo(a),
    "symlink": lambda a, b, text: os.symlink(os.path.basename(b), a),
    "link": lambda a, b, text: os.link(a, b, follow_symlinks=False),
    "rename": lambda a, b, text: os.rename(a, b),
    "exchange": lambda a, b, text: renameat2(-100, a.encode(), -100, b.encode(), 2),
    "chmod": lambda a, b, text: os.chmod(a, [0o700, 0o755, 0o750, 0o555][len(text) % 4]),
}
for name, *arguments in json.loads(sys.argv[1]):
    try:
        operations[name](*arguments)
    except OSError:
        pass
for file in held:
    file.write("late")
    file.close()
if sys.argv[2] == "wait":
    print(flush=True)
    sys.stdin.read()
"""
OPERATIONS = (
    "write write append keep_time hold truncate unlink remove mkdir mkdir fifo symlink link "
    "rename rename rename exchange exchange chmod"
).split()


def random_path(rng: random.Random) -> str:
    return "/".join(rng.choice("abc") for _ in range(rng.choice([1, 1, 2, 2, 3])))


def plant(rng: random.Random, folder: str, depth: int) -> None:
    for name in "abc":
        path = os.path.join(folder, name)
        kind = rng.random()
        if kind < 0.5 and depth < 2:
            os.mkdir(path)
            plant(rng, path, depth + 1)
        elif kind < 0.85:
            with open(path, "w") as file:
                file.write(f"{rng.randrange(10**6):06}")
            # As in an unpacked archive, neither size nor time tells these files apart.
            os.utime(path, (10**9, 10**9))
        elif kind < 0.9:
            os.symlink("a", path)


def picture(folder: str = ".") -> dict[str, object]:
    found: dict[str, object] = {}
    for entry in os.scandir(folder):
        mode = entry.stat(follow_symlinks=False).st_mode
        content: object = None
        if stat.S_ISDIR(mode):
            found.update(picture(entry.path))
        elif stat.S_ISLNK(mode):
            content = os.readlink(entry.path)
        elif stat.S_ISREG(mode):
            with open(entry.path, "rb") as file:
                content = file.read()
        found[entry.path] = (oct(mode), content)
    return found


def expect(wanted: dict[str, object], when: str) -> None:
    found = picture()
    wrong = [path for path in sorted({*found, *wanted}) if found.get(path) != wanted.get(path)]
    assert not wrong, (when, [(path, found.get(path), wanted.get(path)) for path in wrong])


def steps() -> list[dict[str, object]]:
    listed = subprocess.run(["sbx", "undo", "--list", "--json"], capture_output=True, check=True)
    found: list[dict[str, object]] = json.loads(listed.stdout)["steps"]
    return found


def run_step(rng: random.Random) -> None:
    operations = [
        [rng.choice(OPERATIONS), random_path(rng), random_path(rng), "x" * rng.randrange(1, 9)]
        for _ in range(rng.randrange(5, 30))
    ]
    operations.append(["write", "count", "", str(rng.random())])
    ending = rng.choice(["end", "end", "wait"])
    print(operations, ending, file=LOG)
    command = ["sbx", "--checked", "python3", "-SIc", STEP, json.dumps(operations), ending]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as step:
        assert step.stdout
        if ending == "wait":
            step.stdout.readline()
            step.kill()
        assert step.wait() == (0 if ending == "end" else -signal.SIGKILL)
    while any(listed["running"] for listed in steps()):
        time.sleep(0.01)


def undo(*words: str) -> None:
    print("undo", words, file=LOG)
    result = subprocess.run(["sbx", "undo", *words], capture_output=True, text=True)
    assert result.returncode == 0, (words, result.stderr)


def killed_undo(rng: random.Random, *words: str) -> bool:
    """Kills an undo at one of its calls that write. Returns whether it got that far."""
    call = rng.choice(["renameat", "unlinkat", "linkat", "fchmod", "mkdirat", "utimensat"])
    inject = f"inject={call}:signal=KILL:when={rng.randrange(1, 8)}"
    print("killed undo", words, inject, file=LOG)
    command = ["strace", "-o", "/dev/null", "-e", call, "-e", inject, "sbx", "undo", *words]
    known = steps()[0]["id"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (0, -signal.SIGKILL), result.stderr
    latest = steps()[0]
    return result.returncode != 0 and (latest["id"] == known or bool(latest["interrupted"]))


def undo_with_kills(rng: random.Random, *words: str) -> None:
    for _ in range(rng.randrange(3)):
        if not killed_undo(rng, *words):
            return
    undo(*words)


def trial(rng: random.Random) -> None:
    plant(rng, ".", 0)
    pictures = [picture()]
    for _ in range(rng.randrange(1, 4)):
        run_step(rng)
        pictures.append(picture())
    ids = [str(step["id"]) for step in steps()]
    assert len(ids) == len(pictures) - 1
    undo_with_kills(rng)
    expect(pictures[-2], "after an undo")
    undo_with_kills(rng)
    expect(pictures[-1], "after its undo")
    if rng.random() < 0.5:
        undo("--since", "1h")
        expect(pictures[0], "after --since")
        undo()
        expect(pictures[-1], "after the undo of --since")
    for step, wanted in zip(ids, reversed(pictures[:-1])):
        undo_with_kills(rng, step)
        expect(wanted, f"after the undo of {step}")


if __name__ == "__main__":
    first, count = int(sys.argv[1]), int(sys.argv[2])
    home = os.getcwd()
    for seed in range(first, first + count):
        os.chdir(tempfile.mkdtemp(dir=home))
        with tempfile.TemporaryFile("w+") as LOG:
            try:
                trial(random.Random(seed))
            except AssertionError:
                LOG.seek(0)
                print(f"seed {seed}:", file=sys.stderr)
                shutil.copyfileobj(LOG, sys.stderr)
                raise
    print(f"{count} trials passed")
