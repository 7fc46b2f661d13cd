# A step that runs as the real root: root's private files, and files that would run as root.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common

setup() {
    common_setup
    only_as_root
    cp "$TOOLS/probe" .
}

make_opt() {
    mkdir -p "$OUTSIDE"/opt/{app/bin,app/mounted,closed/granted} "$OUTSIDE"/{upper,work}
    cd "$OUTSIDE/opt" || return
    echo secret | tee key app/key app/group closed/open >/dev/null
    echo granted >closed/granted/file
    echo public >app/readme
    chmod 600 key app/key closed/granted/file
    chmod 640 app/group
    chmod 700 closed
    cd "$WORK" || return
}

# with_opt KIND COMMAND...: runs it in a mount namespace with that folder on /opt. An overlay cannot
# be idmapped, and one with a mount beneath it cannot be a layer either.
with_opt() {
    unshare --mount sh -ec 'case $1 in
        bind) mount --bind "$0/opt" /opt;;
        *) mount -t overlay -o "lowerdir=$0/opt,upperdir=$0/upper,workdir=$0/work" overlay /opt;;
        esac
        test "$1" != mounted || mount -t tmpfs tmpfs /opt/app/mounted
        shift; exec "$@"' "$OUTSIDE" "$@"
}

@test "root's private files in a system folder cannot be read, on any file system" {
    make_opt
    local kind look='cat /opt/key /opt/app/key /opt/app/group /opt/closed/open /opt/app/readme; true'
    for kind in bind overlay mounted; do
        same "$(with_opt $kind sbx sh -c "$look" 2>/dev/null)" public
        same "$(PATH=$PATH:/opt/app/bin with_opt $kind sbx sh -c "$look" 2>/dev/null)" public
        same "$(with_opt $kind sbx -r /opt sh -c "$look" | xargs)" "secret secret secret secret public"
    done
}

@test "root's private files cannot be read with user = root, in a box, or without CAP_SYS_ADMIN" {
    make_opt
    local kind look='cat /opt/key /opt/closed/open /opt/app/readme; true'
    for kind in bind overlay mounted; do
        under_landlock || same "$(with_opt $kind sbx --user root sh -c "$look" 2>/dev/null)" public
        same "$(with_opt $kind sbx -b $kind sh -c "$look" 2>/dev/null)" public
    done
    same "$(with_opt bind setpriv --bounding-set -sys_admin sbx sh -c "$look" 2>/dev/null)" public
}

@test "what root grants by name in a system folder is readable, and its neighbours are not" {
    make_opt
    local kind
    for kind in bind overlay mounted; do
        same "$(with_opt $kind sbx -r /opt/key cat /opt/key /opt/app/key 2>/dev/null)" secret
        same "$(with_opt $kind sbx -r /opt/closed/granted sh -c 'cat /opt/closed/granted/file /opt/closed/open' 2>/dev/null)" granted
    done
    with_opt bind sh -c 'cd /opt/closed/granted && sbx sh -c "cat file >copy; ! cat ../open"'
    same "$(cat "$OUTSIDE/opt/closed/granted/copy")" granted
    run ! sbx -r /etc cat /etc/shadow
}

@test "root reads no private setting of the kernel or of a device, and can count the processors" {
    not_under_gvisor "gVisor's /proc and /sys are its own"
    local look='find /proc/sys/kernel /proc/sys/vm /proc/sys/fs /sys -type f ! -perm -o=r -perm -u=r -readable \
        ! -path "/sys/devices/system/*" ! -path "/sys/kernel/mm/*"'
    [[ $(sh -c "$look") ]]
    same "$(sbx sh -c "$look" 2>/dev/null)" ""
    local public=(/proc/sys/kernel/ostype /sys/devices/system/cpu/online)
    same "$(sbx cat "${public[@]}")" "$(cat "${public[@]}")"
}

plant_privileges() {
    cat >plant.py <<'END'
import ctypes, os, stat, struct
def attempt(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except (OSError, NotImplementedError):
        pass
for name in "path", "descriptor", "link", "proc", "capability":
    open(name, "w").close()
attempt(os.chmod, "path", 0o4755)
attempt(os.fchmod, os.open("descriptor", os.O_RDONLY), 0o2755)
attempt(os.chmod, "link", 0o6755, follow_symlinks=False)
attempt(os.chmod, "/proc/self/fd/%d" % os.open("proc", os.O_PATH), 0o4755)
attempt(os.open, "open", os.O_CREAT, 0o4755)
attempt(os.mknod, "mknod", stat.S_IFREG | 0o4755)
ctypes.CDLL(None).syscall(437, -100, b"openat2", struct.pack("QQQ", os.O_CREAT, 0o4755, 0), 24)
attempt(os.setxattr, "capability", "security.capability", struct.pack("5I", 0x2000001, 128, 0, 0, 0))
END
    "$@" python3 plant.py 2>/dev/null
    { find . -type f -perm /6000; getcap capability; } | wc -l
    rm -f path descriptor link proc capability open mknod openat2
}

@test "root's step leaves no setuid or setgid file and no capability, by any call" {
    same "$(plant_privileges env)" 8
    same "$(plant_privileges sbx)" 0
    under_gvisor && return
    same "$(plant_privileges sbx -b box)" 0
    under_landlock || same "$(plant_privileges sbx --user root)" 0
    same "$(plant_privileges sbx --explain)" 0
}

@test "root's step opens a file whatever stands in place of the mode, unless the call makes one" {
    cat >open.py <<'END'
import ctypes, os, platform
openat = {"x86_64": 257}.get(platform.machine(), 56)
for path, flags in (b"open.py", 0), (b".", os.O_DIRECTORY), (b"new", os.O_CREAT), (b".", os.O_TMPFILE | os.O_RDWR):
    print(ctypes.CDLL(None).syscall(openat, -100, path, flags, 0o6755) >= 0)
END
    same "$(sbx python3 open.py | xargs)" "True True False False"
}

@test "root's step makes setgid folders, and unpacks and copies setuid files without the bit" {
    not_under_gvisor "there such a chmod fails"
    mkdir from
    install -m 4755 /bin/true from/program
    chmod 2775 from
    tar cf archive.tar from
    run -0 sbx sh -ec 'mkdir to; tar xf archive.tar -C to; cp -a from copy; git init -q --shared shared'
    has "$output" "those bits were left out"
    same "$(stat -c %a to/from to/from/program copy copy/program shared/.git | xargs)" "2775 755 2775 755 2775"
}

@test "a chmod that sbx makes for root's step reaches no more than the step could" {
    mkdir -p "$OUTSIDE/folder" others/own
    chown 4321 others
    chmod 700 others
    ln -s "$OUTSIDE/folder" link
    run ! sbx chmod 2777 link
    run ! sbx -r "$OUTSIDE" chmod 2777 link "../../outside/folder"
    run ! sbx python3 -c 'import os; os.chmod("others", 0o2777)'
    run ! sbx python3 -c 'import os; os.chmod("others/own", 0o2777)'
    same "$(stat -c %a "$OUTSIDE/folder" others others/own | xargs)" "755 700 755"
    under_gvisor && return
    sbx -w "$OUTSIDE" chmod 2777 link
    same "$(stat -c %a "$OUTSIDE/folder")" 2777
}

@test "a change that sbx makes for a step has none of the caller's extra groups or capabilities" {
    not_under_gvisor "there sbx makes no such change"
    # With output in a file of the step's user, sbx makes every chmod and setxattr.
    local log=$OUTSIDE/log label='import os; os.setxattr("roots", "user.a", b"1")'
    touch "$log" own roots
    chmod 664 roots
    chown 4321 . own "$log"
    setpriv --groups 0 sbx chmod 2755 own >"$log"
    same "$(stat -c '%a %g' own)" "755 0"
    run ! setpriv --groups 0 sbx --keep-fd 7 python3 -c "$label" 7>"$log"
    chgrp 4321 . roots
    setpriv --groups 0 sbx python3 -c "$label" >"$log"

    chmod o+x "$SCRATCH" "$BATS_RUN_TMPDIR" "${SCRATCH%/*}"
    chown -R 4321 ~
    chown 0 roots
    local capable=(setpriv --reuid 4321 --regid 4321 --clear-groups --inh-caps +fowner --ambient-caps +fowner)
    "${capable[@]}" sbx sh -c 'chmod 700 own; chmod 4755 roots; true' >"$log"
    same "$(stat -c %a own roots | xargs)" "700 664"
    "${capable[@]}" chmod 4755 roots
}
