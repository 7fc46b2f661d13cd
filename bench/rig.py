"""What the benchmarks in Python share: a scratch home, repositories, and a clock for commands."""

import json
import os
import re
import select
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("SBX_BUILD", SOURCE / "build")).resolve()
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
HYPERFINE_NOISE = r"Command terminated with|^ *Warning: "

Command = Sequence[str]


class Failure(Exception):
    """A command that did not do its work. The text is the reason."""


class Rig:
    """Runs commands in a fresh home, with none of the caller's environment or toolchains."""

    def __init__(self, home: Path, user: tuple[int, int] | None) -> None:
        self.home = self.folder = home
        self.user = user
        self.env = {"HOME": str(home), "PATH": SYSTEM_PATH}
        self.own(home)

    def own(self, path: Path) -> None:
        if self.user:
            subprocess.run(["chown", "-hR", "%d:%d" % self.user, path], check=True)

    def start(self, command: Command, **streams: Any) -> "subprocess.Popen[str]":
        if self.user:
            streams.update(user=self.user[0], group=self.user[1], extra_groups=[])
        try:
            return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True,
                                    stdin=subprocess.DEVNULL, **streams)
        except OSError as error:
            raise Failure(f"{command[0]}: {error.strerror}") from error

    def run(self, command: Command, patience: float = 60, passes: Sequence[int] = (0,)) -> str:
        # Files and not pipes, which a process that stays in a box would hold open.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
            process = self.start(command, stdout=out, stderr=errors)
            # Popen.wait() with a timeout polls, and would add up to 50 ms.
            end = os.pidfd_open(process.pid)
            is_late = not select.select([end], [], [], patience)[0]
            os.close(end)
            if is_late:
                process.kill()
            process.wait()
            if is_late:
                raise Failure(f"no result after {patience:.0f} s")
            out.seek(0)
            errors.seek(0)
            if process.returncode not in passes:
                said = [line for line in errors.read().splitlines()
                        if line.strip() and not re.search(HYPERFINE_NOISE, line)]
                raise Failure(said[-1] if said else f"exit {process.returncode}")
            return out.read()

    def enter_repository(self, name: str, files: int) -> None:
        self.folder = self.home
        self.run(["git", "init", "-q", name])
        self.folder = self.home / name
        self.run(["sh", "-ec", f"seq {files} | xargs touch; git add -A; git -c gc.auto=0 "
                  "-c user.name=Bench -c user.email=bench@example.com commit -qm files"])

    def times(self, command: Command, runs: int, warmup: int = 0,
              may_fail: bool = False) -> list[float]:
        """The seconds that each run took."""
        report = self.home / f"{self.folder.name}-times.json"
        self.run(["hyperfine", "-N", "--show-output", f"--runs={runs}",
                  *(["--ignore-failure"] if may_fail else []),
                  f"--warmup={warmup}", f"--export-json={report}", shlex.join(command)])
        return list(json.loads(report.read_text())["results"][0]["times"])


@contextmanager
def scratch(user: tuple[int, int] | None = None) -> Iterator[Rig]:
    # Not in /tmp, where Codex refuses to keep its helpers.
    home = Path(tempfile.mkdtemp(prefix="sbx-bench-", dir="/var/tmp"))
    try:
        yield Rig(home, user)
    finally:
        subprocess.run(["chmod", "-R", "u+rwX", home], check=False)
        subprocess.run(["rm", "-rf", home], check=False)


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def print_table(rows: list[list[str]]) -> None:
    print("| " + " | ".join(rows[0]) + " |\n" + "|---" * len(rows[0]) + "|")
    for row in rows[1:]:
        print("| " + " | ".join(row) + " |")
