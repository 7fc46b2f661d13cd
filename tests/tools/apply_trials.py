#!/usr/bin/env python3
"""Property tests of staging, in new folders under the current one.

apply_trials.py same|live|shared|racing|full|discard|restore|patch|killed FIRST_SEED COUNT
"""
import json
import os
import random
import shutil
import signal
import subprocess
import sys

import file_ops

OPERATE = [sys.executable, "-S", "-B", os.path.abspath(file_ops.__file__), "run"]
# A step has no capability, so modes bind it even if root starts it.
DIRECTLY = ["setpriv", "--bounding-set=-all", *OPERATE] if os.geteuid() == 0 else OPERATE
LIST = [*OPERATE[:-1], "list"]
WRITING_CALLS = (
    "write,copy_file_range,renameat,renameat2,unlinkat,mkdirat,symlinkat,fchmod,utimensat,rename"
)


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


def tree(folder=b".", exact=False):
    return {
        os.path.relpath(path, folder): file_ops.describe(path, exact)
        for path in file_ops.paths(folder)
    }


def expect_same(actual, expected):
    if actual != expected:
        sys.exit(f"trees differ: {sorted(set(actual.items()) ^ set(expected.items()))}")


def staged_listing():
    return run("sbx", "--stage", "-r", OPERATE[3], *LIST)


def step(seed, count=25):
    direct = run(*DIRECTLY, seed, str(count), cwd="../direct")
    staged = run("sbx", "--stage", "-r", OPERATE[3], *OPERATE, seed, str(count))
    for pair in zip(staged.splitlines(), direct.splitlines(), strict=True):
        assert pair[0] == pair[1], f"the operations differ: {pair}"


def begin(seed):
    os.makedirs(f"{seed}/direct")
    run(*OPERATE, f"{seed}", "90", cwd=f"{seed}/direct")
    shutil.copytree(f"{seed}/direct", f"{seed}/staged", symlinks=True)
    os.chdir(f"{seed}/staged")


def same(seed, rng):
    """With snapshots, and applies of chosen paths, between the steps."""
    for number in range(4):
        step(f"{seed}.{number}")
        if rng.random() < 0.4:
            run("sbx", "box", "snapshot", "default", f"s{number}")
        if rng.random() < 0.4:
            chosen = rng.choice(sorted(tree()) or [b"."])
            run("sbx", "box", "apply", "--", chosen)
    run("sbx", "box", "apply")
    expect_same(tree(), tree(b"../direct"))
    assert run("sbx", "box", "diff") == b""


def live(seed, rng):
    """The same, with the layers mounted throughout."""
    run("sbx", "--stage", "-r", OPERATE[3], "-c", "sleep 60 >/dev/null 2>&1 &")
    try:
        same(seed, rng)
    finally:
        run("sbx", "box", "stop")
    assert staged_listing() == run(*LIST)


def hold(rng):
    """Leaves a process with a current folder and open files."""
    paths = list(file_ops.paths(b"../direct"))
    folders = [b"../direct"] + [path for path in paths if file_ops.is_folder(path)]
    files = [path for path in paths if os.path.isfile(path) and not os.path.islink(path)]
    chosen = [rng.choice(folders), *(rng.choices(files, k=4) if files else [b"/dev/null"] * 4)]
    names = [path.replace(b"../direct", b".", 1) for path in chosen]
    script = 'exec 4<"$1" 5<"$2" 6<"$3" 7<"$4"; cd "$0"; sleep 60 >/dev/null 2>&1 &'
    run("sbx", "--stage", "-r", OPERATE[3], "sh", "-ec", script, *names)


def on_host(seed):
    for folder in (".", "../direct"):
        run(*DIRECTLY, seed, "8", cwd=folder)
    expect_same(tree(), tree(b"../direct"))


def shared(seed, rng):
    """The host edits, renames and deletes between the steps, while processes hold paths open."""
    try:
        for number in range(4):
            hold(rng)
            step(f"{seed}.{number}", 12)
            # To sbx, a file that was written under gVisor is still so while anyone has it open.
            if os.environ.get("SBX_TEST_ISOLATION") == "gvisor":
                run("sbx", "box", "stop")
            hold(rng)
            run("sbx", "box", "apply")
            expect_same(tree(), tree(b"../direct"))
            if rng.random() < 0.3:
                run("sbx", "box", "snapshot", "default", f"s{number}")
            on_host(f"{seed}.{number}.host")
            joined = subprocess.run(["sbx", "--stage", "true"], stderr=subprocess.PIPE, check=False)
            if b"on the host while in use" in joined.stderr:
                run("sbx", "box", "stop")
            else:
                assert joined.returncode == 0, joined.stderr
            seen, expected = (set(side.splitlines()) for side in (staged_listing(), run(*LIST)))
            assert seen == expected, f"the box and the host differ: {seen ^ expected}"
            assert run("sbx", "box", "diff") == b""
    finally:
        run("sbx", "box", "stop")


def racing(_, rng):
    """The host renames files while a step replaces some, and adds others beside them."""
    files = [path for path, description in tree().items() if description.startswith("100")]
    replaced, renamed = (set(rng.sample(files, len(files) // 2)) for _ in range(2))
    script = 'echo; read -r _; for f; do echo step | tee "./$f.new" >new; mv -f new "./$f"; done'
    command = ["sbx", "--stage", "sh", "-ec", script, "sh", *replaced]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        assert running.stdout
        running.stdout.readline()
        for path in renamed:
            os.rename(path, path + b".moved")
        running.communicate(b"\n")
    assert running.returncode == 0
    changes = json.loads(run("sbx", "box", "diff", "--json"))["changes"]
    assert sum(bool(change["conflict"]) for change in changes) == len(replaced & renamed), changes
    others = [path + b".new" for path in replaced] + list(replaced - renamed)
    run("sbx", "box", "apply", "--", *others)
    assert not any(os.path.lexists(path) for path in renamed)


def contents(listing):
    return {description.split()[1] for description in listing.values()}


def full(seed, rng):
    """On a small disk, with a little more room at each try. A discard must lose no moved file."""
    step(f"{seed}.0", 70)
    new = tree(b"../direct")
    kept = contents(tree()) & contents(new)
    disk = os.statvfs(".")
    with open("../filler", "wb") as filler:
        size = disk.f_bavail * disk.f_frsize
        os.posix_fallocate(filler.fileno(), 0, size)
        for number in range(1000):
            applied = subprocess.run(["sbx", "box", "apply"], stderr=subprocess.PIPE, check=False)
            if applied.returncode == 0:
                break
            assert b"No space left" in applied.stderr, applied.stderr
            if not kept <= contents(tree()):
                run("sbx", "box", "fork", "default", f"f{number}")
                dropped = subprocess.run(["sbx", "box", "discard", f"f{number}"], check=False)
                assert dropped.returncode == 125, "an only copy was discarded"
            size -= rng.randrange(4096 << min(number // 2, 6))
            filler.truncate(size)
    os.unlink("../filler")
    expect_same(tree(), new)


def discard(seed, _):
    before = tree(exact=True)
    step(f"{seed}.0", 40)
    run("sbx", "box", "snapshot", "default", "s")
    step(f"{seed}.1", 40)
    assert run("sbx", "box", "diff", "--stat")
    run("sbx", "box", "discard")
    expect_same(tree(exact=True), before)
    assert staged_listing() == run(*LIST)


def restore(seed, rng):
    """Discards path by path."""
    old, before = tree(), run(*LIST)
    for number in range(3):
        step(f"{seed}.{number}")
        if rng.random() < 0.4:
            run("sbx", "box", "snapshot", "default", f"s{number}")
    new = tree(b"../direct")
    for path in rng.sample(sorted(old), min(len(old), 3)):
        above = [b"/".join(path.split(b"/")[:n + 1]) for n in range(path.count(b"/"))]
        if all(new.get(folder, "4").startswith("4") for folder in above):
            run("sbx", "box", "discard", "--", path)
            assert f"{b'./' + path} {old[path]}".encode() in staged_listing(), path
    run("sbx", "box", "discard", "--", ".")
    assert staged_listing() == before


def patch(seed, rng):
    """Of texts with few different lines, and with more edits than one search takes."""
    texts = {}
    for name in ["a", "b c", 'd"\x1b', "e"]:
        size = rng.choice([3, 40, 4000])
        lines = [f"{rng.randrange(6)}{rng.choice(['', chr(9), chr(13)])}\n" for _ in range(size)]
        file_ops.write(f"text {name}", "w", "".join(lines))
        for _ in range(rng.choice([1, 5, size])):
            at = rng.randrange(len(lines) + 1)
            lines[at:at + rng.randrange(3)] = [f"{rng.randrange(8)}\n"] * rng.randrange(3)
        texts[f"text {name}"] = ("".join(lines) + rng.choice(["", "end"])).encode()
    for name, content in texts.items():
        run("sbx", "--stage", "tee", name, input=content)
    run("git", "apply", "--allow-empty", "--whitespace=nowarn", input=run("sbx", "box", "diff"))
    for name, content in texts.items():
        with open(name, "rb") as file:
            assert file.read() == content, name


def killed(seed, rng):
    step(f"{seed}.0", 70)
    old, new = tree(), tree(b"../direct")
    kills = 0
    while True:
        call = rng.choice(WRITING_CALLS.split(","))
        when = rng.randrange(1, 6)
        trace = ["strace", "-o/dev/null", f"-e{call}", f"-einject={call}:signal=KILL:when={when}"]
        code = subprocess.run([*trace, "sbx", "box", "apply"], check=False).returncode
        if code == 0:
            break
        assert code in (-signal.SIGKILL, 128 + signal.SIGKILL), f"exit {code} at {call} {when}"
        kills += 1
        now = tree()
        for path in (set(now) | set(old)) - {p for p in now if p.endswith(b".sbx-applying")}:
            is_folder = {side.get(path, "").startswith("4") for side in (old, new)}
            allowed = [old.get(path), new.get(path)] + [None] * (len(is_folder) == 2)
            assert now.get(path) in allowed, f"{path} is neither old nor new"
    expect_same(tree(), new)
    run("sbx", "box", "rm", "default")
    print("killed", kills, "times")


if __name__ == "__main__":
    top = os.getcwd()
    for each in range(int(sys.argv[2]), int(sys.argv[2]) + int(sys.argv[3])):
        print("seed", each, flush=True)
        begin(each)
        globals()[sys.argv[1]](each, random.Random(each))
        os.chdir(top)
