# Host files that a step has only as descriptors.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154,SC2094

load lib/common

setup() {
    common_setup
    FILE=$OUTSIDE/file
    printf 'one\ntwo\n' >"$FILE"
    chmod 600 "$FILE"
    touch -d @1000 "$FILE"
    # tamper.py FD [all]: tries every way to change the file's mode, and with `all` the rest too.
    cat >tamper.py <<'END'
import os, struct, sys
def attempt(call, *arguments):
    try:
        call(*arguments)
    except OSError:
        pass
fd = int(sys.argv[1])
acl = struct.pack("<I" + "HHi" * 3, 2, 1, 6, -1, 4, 6, -1, 32, 6, -1)
for target in fd, os.dup(fd), f"/proc/self/fd/{fd}", f"/proc/{os.getpid()}/fd/{fd}", f"/dev/fd/{fd}":
    attempt(os.chmod, target, 0o666)
    attempt(os.setxattr, target, "system.posix_acl_access", acl)
    attempt(os.setxattr, target, "user.planted", b"x")
    if sys.argv[2:]:
        attempt(os.utime, target, (1, 1))
        attempt(os.truncate, target, 1)
        attempt(lambda: open(target, "a", closefd=not isinstance(target, int)).write("x"))
END
}

state() {
    stat -c '%a %s %Y' "$FILE"
    python3 -c 'import os, sys; print(os.listxattr(sys.argv[1]))' "$FILE"
}

@test "a file that is passed for reading cannot be changed in any way" {
    local before
    before=$(state)
    sbx python3 tamper.py 0 all <"$FILE"
    sbx --keep-fd 7 python3 tamper.py 7 all 7<"$FILE"
    under_landlock || "$TOOLS/probe" without landlock_create_ruleset sbx python3 tamper.py 0 all <"$FILE"
    under_gvisor || sbx -b box python3 tamper.py 0 all <"$FILE"
    same "$(state)" "$before"
    python3 tamper.py 0 all <"$FILE"
    [[ $(state) == 666* ]]
}

@test "a file that is passed for reading can be sought, and shares its offset with the caller" {
    same "$(sbx tail -c 4 <"$FILE")" two
    same "$({ read -r _; sbx cat; } <"$FILE")" two
    not_under_gvisor "gVisor keeps an offset of its own"
    same "$({ sbx head -n1; echo and; cat; } <"$FILE" | xargs)" "one and two"
    same "$({ sbx -b box head -n1; echo and; cat; } <"$FILE" | xargs)" "one and two"
    same "$(sbx --keep-fd 7 sh -c 'read -r line; cat <&7' <"$FILE" 7<&0)" two
}

@test "a file of the workspace that is passed for reading keeps its name, and its protection there" {
    not_under_gvisor "gVisor gives a passed file no name"
    cp "$FILE" file
    same "$(sbx realpath /dev/stdin <file)" "$WORK/file"
    sbx --guard file python3 tamper.py 0 all <file
    sbx --hide file python3 tamper.py 0 all <file
    under_landlock || sbx --stage python3 tamper.py 0 all <file
    same "$(stat -c %a file) $(xargs <file)" "600 one two"
}

@test "a file that has lost its name can still be passed" {
    same "$({ rm "$FILE"; sbx cat; } <"$FILE" | xargs)" "one two"
}

@test "a file that is passed for writing keeps its mode, and takes what is written" {
    sbx sh -c 'python3 tamper.py 1; echo three' >>"$FILE"
    sbx --keep-fd 7 python3 tamper.py 7 7<>"$FILE"
    under_gvisor || sbx -b box --keep-fd 7 python3 tamper.py 7 7>>"$FILE"
    same "$(stat -c %a "$FILE") $(xargs <"$FILE")" "600 one two three"
    python3 tamper.py 1 >>"$FILE"
    same "$(stat -c %a "$FILE")" 666
}

@test "a file that is passed for writing can be sought, and changed where it is granted" {
    not_under_gvisor "there it is written through a pipe"
    { sbx python3 -c 'import os; os.write(1, b"abc"); os.lseek(1, 1, 0)'; printf X; } >"$FILE"
    same "$(cat "$FILE")" aXc
    sbx chmod 751 out >out
    same "$(stat -c %a out)" 751
}

@test "with no seccomp listener, or with nested, redirected output still keeps its mode" {
    not_under_gvisor "that takes no listener"
    ((EUID != 0)) || skip "root's step cannot be nested"
    needs --nested
    sbx --nested sh -c 'python3 tamper.py 1; echo three' >>"$FILE"
    sbx --nested --explain -r "$BUILD" sh -c 'umask 77; sbx sh -c "python3 tamper.py 1; echo four" >/tmp/inner
        cp -p /tmp/inner inner'
    same "$(stat -c %a "$FILE" inner | xargs) $(cat "$FILE" inner | xargs)" "600 600 one two three four"
}

@test "a FIFO, a device and a terminal keep their modes" {
    mkfifo -m 600 "$OUTSIDE/fifo"
    sbx --keep-fd 7 python3 tamper.py 7 7<>"$OUTSIDE/fifo"
    same "$(stat -c %a "$OUTSIDE/fifo")" 600
    python3 - <<'END'
import os, subprocess
ends = os.openpty()
mode = os.fstat(ends[1]).st_mode
subprocess.run(["sbx", "python3", "tamper.py", "0"], stdin=ends[1], check=True)
assert os.fstat(ends[1]).st_mode == mode
END
    ((EUID == 0)) || return 0
    mknod -m 600 "$OUTSIDE/null" c 1 3
    sbx python3 tamper.py 1 >"$OUTSIDE/null"
    same "$(stat -c %a "$OUTSIDE/null")" 600
}

@test "while a file is passed for writing, changes to other files work and fail as without sbx" {
    cat >changes.py <<'END'
import ctypes, errno, os, sys
os.makedirs(sys.argv[1] + "/sub")
os.chdir(sys.argv[1])
open("file", "w").close()
os.symlink(os.path.abspath("file"), "sub/link")
os.symlink("loop", "loop")
sub = os.open("sub", os.O_RDONLY)
ctypes.CDLL(None).prctl(4, int(sys.argv[2]), 0, 0, 0)  # PR_SET_DUMPABLE
for change in [
    lambda: os.chmod("file", 0o601), lambda: os.chmod(os.path.abspath("file"), 0o602),
    lambda: os.chmod("sub/link", 0o603), lambda: os.chmod("../file", 0o604, dir_fd=sub),
    lambda: os.chmod("file", 0o605, follow_symlinks=False),
    lambda: os.fchmod(os.open("file", os.O_RDONLY), 0o606),
    lambda: os.chmod("missing", 0), lambda: os.chmod("", 0), lambda: os.chmod("file/", 0),
    lambda: os.chmod("loop", 0), lambda: os.fchmod(99, 0),
    lambda: os.setxattr("file", "user.a", b"1"), lambda: os.setxattr("file", "user.b", b""),
    lambda: os.setxattr("file", "user.a", b"2", os.XATTR_CREATE),
    lambda: os.setxattr("sub/link", "user.a", b"2", follow_symlinks=False),
    lambda: os.removexattr("file", "user.a"), lambda: os.removexattr("file", "user.a"),
]:
    try:
        change()
    except OSError as problem:
        print(errno.errorcode[problem.errno])
    print(oct(os.stat("file").st_mode), sorted(os.listxattr("file")))
END
    not_under_gvisor "there it is written through a pipe"
    for dumpable in 1 0; do
        sbx python3 changes.py inside$dumpable $dumpable >"$FILE"
        same "$(cat "$FILE")" "$(python3 changes.py outside$dumpable $dumpable)"
    done
}

@test "hundreds of descriptors keep their numbers, also near the hard limit and above the soft one" {
    cat >many.sh <<'END'
for fd in {10..209}; do
    eval "exec $fd<<<$fd"
    kept+=(--keep-fd "$fd")
done
check='for fd in $0; do read -r -u $fd text && ((text == fd)) || exit; done; ulimit -n'
(ulimit -n 300 && sbx -q "$@" "${kept[@]}" bash -c "$check" "$(echo {10..209})")
exec 300<<<300
(ulimit -Sn 256 && sbx -q "$@" --keep-fd 300 sh -c 'cat /dev/fd/300; ulimit -n')
END
    ! under_gvisor || skip "runsc needs more descriptors for itself"
    same "$(bash many.sh | xargs)" "300 300 256"
    same "$(bash many.sh -b one | xargs)" "300 300 256"
}
