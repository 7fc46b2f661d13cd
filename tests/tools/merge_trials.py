"""Compares `sbx box apply` with `git merge-file` on random edits: merge_trials.py SEED FILES.

Run it in an empty workspace. Where lines repeat, several merges may be right, so only the files of
distinct lines must come out as git's in every case.
"""
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path


def sbx(*words, **options):
    return subprocess.run(["sbx", *words], check=True, capture_output=True, **options).stdout


def edited(lines, line):
    lines = list(lines)
    for _ in range(random.randint(1, 3)):
        at = random.randint(0, len(lines))
        lines[at:at + random.randint(0, 2)] = [line() for _ in range(random.randint(0, 2))]
    return lines


def versions(repeats):
    end = random.choice(["\n", "\n", "\r\n"])

    def line():
        common = repeats and random.random() < 0.5
        return (random.choice(["", "}", "x"]) if common else str(random.getrandbits(48))) + end

    base = [line() for _ in range(random.randint(0, 40))]
    shared = edited(base, line) if random.random() < 0.2 else base
    texts = ["".join(lines) for lines in (base, edited(shared, line), edited(shared, line))]
    trims = random.random() < 0.2
    return [(text.removesuffix(end) if trims else text).encode() for text in texts]


def merged_by_git(folder, base, host, box):
    for name, text in ("base", base), ("host", host), ("box", box):
        Path(folder, name).write_bytes(text)
    done = subprocess.run(["git", "merge-file", "-p", "host", "base", "box"], cwd=folder,
                          capture_output=True)
    return None if done.returncode else done.stdout


random.seed(int(sys.argv[1]))
cases = {f"{'repeats' if i % 2 else 'distinct'}{i}": versions(i % 2)
         for i in range(int(sys.argv[2]))}
for name, (base, _, _) in cases.items():
    Path(name).write_bytes(base)
sbx("--stage", "python3", "-c",
    "import json, sys\n"
    "for name, text in json.load(sys.stdin).items(): open(name, 'wb').write(text.encode())",
    input=json.dumps({name: box.decode() for name, (_, _, box) in cases.items()}).encode())
for name, (_, host, _) in cases.items():
    Path(name).write_bytes(host)
changes = json.loads(sbx("box", "diff", "--json"))["changes"]
conflicts = {change["path"] for change in changes if change["conflict"]}
sbx("box", "apply", "--", *(cases.keys() - conflicts))

counts = dict.fromkeys(["merged", "conflicts", "only_git_merges", "only_sbx_merges", "differ"], 0)
with tempfile.TemporaryDirectory() as folder:
    for name, (base, host, box) in cases.items():
        expected, text = merged_by_git(folder, base, host, box), Path(name).read_bytes()
        assert name not in conflicts or text == host, name
        ours = None if name in conflicts else text
        assert ours == expected or name.startswith("repeats"), (name, base, host, box, ours)
        if ours == expected:
            counts["conflicts" if ours is None else "merged"] += 1
        else:
            counts["only_git_merges" if ours is None else
                   "only_sbx_merges" if expected is None else "differ"] += 1
            if ours is not None and expected is not None:
                print(name, base, host, box, ours, expected, sep="\n")
print(counts)
assert counts["merged"] and counts["conflicts"] and not counts["differ"]
