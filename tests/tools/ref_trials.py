"""Random changes to refs in a box and on the host, checked against a three-way merge of dicts.

    ref_trials.py FORMAT FIRST_SEED COUNT      run in an empty folder
"""

import json
import os
import random
import subprocess
import sys

Refs = dict[str, str]

NAMES = [f"refs/{kind}/{name}" for kind in ("heads", "tags") for name in ("a", "b", "in/c", "in/d")]
LIST = "git for-each-ref --format='%(refname) %(objectname)'"


def host(script: str) -> str:
    return subprocess.check_output(["sh", "-ec", script], text=True)


def box(script: str) -> str:
    return subprocess.check_output(["sbx", "--stage", "sh", "-ec", script], text=True)


def parse(text: str) -> Refs:
    pairs = (line.split() for line in text.splitlines())
    return {name: value for name, value in pairs if name in NAMES}


class Trial:
    """Each side has its own half of the names, so the merge is their union."""

    def __init__(self, ref_format: str, seed: int) -> None:
        self.random = random.Random(seed)
        host(f"git init -q --ref-format={ref_format}; git commit -q --allow-empty -m first")
        self.ids = [host(f"git commit-tree -m {i} HEAD^{{tree}}").strip() for i in range(4)]
        self.on_host: Refs = {}
        self.in_box: Refs = {}
        host(self.edit(NAMES, self.on_host, 8))
        self.deal()

    def deal(self) -> None:
        names = self.random.sample(NAMES, len(NAMES))
        self.box_names, self.host_names = names[:4], names[4:]
        self.in_box = dict(self.on_host)

    def edit(self, names: list[str], refs: Refs, count: int) -> str:
        lines = []
        for _ in range(count):
            name, roll = self.random.choice(names), self.random.random()
            if roll < 0.25:
                lines.append("git pack-refs --all")
            elif roll < 0.5:
                lines.append(f"git update-ref -d {name}")
                refs.pop(name, None)
            else:
                refs[name] = self.random.choice(self.ids)
                lines.append(f"git -c core.logAllRefUpdates=false update-ref {name} {refs[name]}")
        print(*lines, sep="\n")
        return "\n".join(lines)

    def merged(self) -> Refs:
        sides = {name: self.in_box if name in self.box_names else self.on_host for name in NAMES}
        return {name: refs[name] for name, refs in sides.items() if name in refs}

    def step(self) -> None:
        expected = self.merged()
        seen = parse(box(LIST + "\n" + self.edit(self.box_names, self.in_box, 3)))
        assert seen == expected, (seen, expected)

    def change_host(self) -> None:
        host(self.edit(self.host_names, self.on_host, 3))

    def keep_live(self) -> None:
        box("sleep 600 >/dev/null 2>&1 &")

    def stop(self) -> None:
        host("sbx box stop")

    def snapshot(self) -> None:
        host(f"sbx box snapshot default s{self.random.getrandbits(32)}")

    def discard(self) -> None:
        host("sbx box discard -- .git")
        self.deal()

    def apply(self) -> None:
        changes = json.loads(host("sbx box diff --json"))["changes"]
        assert not changes, changes
        host("sbx box apply")
        self.on_host = self.merged()
        assert parse(host(LIST)) == self.on_host, (host(LIST), self.on_host)
        self.deal()

    def run(self) -> None:
        actions = [self.step] * 4 + [self.change_host] * 4 + [self.apply] * 2
        actions += [self.keep_live, self.stop, self.snapshot, self.discard]
        for action in [self.step, *self.random.choices(actions, k=14), self.apply]:
            print("#", action.__name__)
            action()


def main() -> None:
    first = int(sys.argv[2])
    for seed in range(first, first + int(sys.argv[3])):
        print("# seed", seed)
        os.mkdir(f"{sys.argv[1]}-{seed}")
        os.chdir(f"{sys.argv[1]}-{seed}")
        try:
            Trial(sys.argv[1], seed).run()
        finally:
            host("sbx box stop")
        os.chdir("..")


main()
