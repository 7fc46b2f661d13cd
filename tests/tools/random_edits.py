"""random_edits.py SEED COUNT: prints a shell script that edits the current folder at random."""
import random
import sys

rng = random.Random(sys.argv[1])
NAMES = ["a", "b", "c", "a b", "caf\\303\\251", "t\\tab", "n\\nl", "q\\042\\134", "\\377", "\\055x"]
TEXTS = ["one\\ntwo\\n", "no end", "", "crlf\\r\\nx\\r\\n", "\\000\\001bin", "esc\\033[m\\n",
         "latin\\351\\n", "\\055- a/x\\n", "\\n", "cr\\r"]
EDITS = 4 * ['make "$p"; printf "$t" >>"$p"'] + [
    'make "$p"; rm -rf "$p"; printf "$t" >"$p"',
    'rm -rf "$p"',
    'make "$q"; rm -rf "$q"; mv "$p" "$q"',
    'make "$p"; rm -rf "$p"; ln -s "nowhere/$t" "$p"',
    'chmod +x "$p"',
    '[ -f "$p" ] && chmod 600 "$p"',
    'touch -c "$p"',
    'rm -rf "$p"; make "$p/a"; printf "$t" >"$p/a"',
    'cp -a "$p" kept; rm -rf "$p"; mv kept "$p"',
]


def path():
    names = [rng.choice(NAMES[:rng.choice([3, len(NAMES)])]) for _ in range(rng.randint(1, 3))]
    return "$(printf './%s')" % "/".join(names)


print('exec 2>/dev/null; make() { [ -f "${1%/*}" ] && rm "${1%/*}"; mkdir -p "${1%/*}"; }')
for _ in range(int(sys.argv[2])):
    print(f"p={path()} q={path()} t='{rng.choice(TEXTS)}'; {rng.choice(EDITS)}")
print("true")
