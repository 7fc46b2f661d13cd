# Files whose ACL or group names someone who has no number inside the sandbox.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/acl

setup() {
    common_setup
    not_under_gvisor "gVisor has no ACLs, and no call reaches sbx from there"
    echo before >file
    chmod 640 file
}

# in_two_groups COMMAND...: as a user whose other group, 4323, has the file.
in_two_groups() {
    chmod o+x "$SCRATCH" "$BATS_RUN_TMPDIR" "${SCRATCH%/*}"
    chown -R 4321:4322 ~
    chgrp 4323 file
    setpriv --reuid 4321 --regid 4322 --groups 4323 "$@"
}

@test "sed -i, cp -p, cp -a and a move from a granted folder keep an ACL that names another user" {
    set_acl access file
    local before
    before=$(rights file)
    sbx sed -i s/before/after/ file
    same "$(cat file)" after
    sbx -b box sed -i s/after/later/ file
    sbx -w "$OUTSIDE" sh -ec 'cp -p file copy; cp -a file "$0"; mv "$0/file" moved' "$OUTSIDE"
    for name in file copy moved; do
        same "$(rights $name)" "$before"
    done
}

@test "an ACL that cannot be kept gives the group nothing, and sbx says so" {
    not_under_landlock "every user keeps its number there, so the ACL is kept"
    ((EUID != 0)) || skip "root has every id inside"
    set_acl access file
    run -0 sbx -q python3 -c 'import os, shutil; shutil.copy2("file", "new"); os.replace("new", "file")'
    has "$output" "$WORK/file lacks the group or the ACL entries"
    has "$(rights file)" 04000000ffffffff # the group's entry, with no permission
}

@test "a copy within a folder that has a default ACL keeps its entries" {
    mkdir shared
    set_acl default shared
    echo text >shared/file
    run -0 sbx python3 -c 'import shutil; shutil.copy2("shared/file", "shared/copy")'
    same "$output" ""
    same "$(rights shared/copy)" "$(rights shared/file)"
}

@test "sed -i, cp -p and vim keep a group that is one of the user's other groups" {
    only_as_root
    run -0 in_two_groups sbx sh -ec 'sed -i s/before/after/ file; cp -p file copy
        vim -es -u NONE -N -c "set writebackup | s/after/later/ | wq" file; cp -p /etc/passwd other'
    same "$output" ""
    same "$(cat file) $(stat -c '%g %a' file copy | xargs)" "later 4323 640 4323 640"
}

@test "sbx says so when a group cannot be kept" {
    only_as_root
    run ! in_two_groups sbx python3 -c 'import os
old = os.stat("file")
open("new", "w").close()
os.chown("new", old.st_uid, old.st_gid)'
    has "$output" "$WORK/new lacks the group"
}

@test "root's step in another user's workspace, which has none of that user's other groups, says so too" {
    only_as_root
    chown -R 4321:4322 .
    run -0 sbx sed -i s/before/after/ file
    same "$output" ""
    chgrp 4323 file
    run -0 sbx sed -i s/after/later/ file
    has "$output" "$WORK/file lacks the group"
}

@test "a single granted file takes the mode that the step sets, but no new readers or writers" {
    echo old >"$OUTSIDE/file"
    chmod 644 "$OUTSIDE/file"
    sbx -w "$OUTSIDE/file" chmod 750 "$OUTSIDE/file"
    same "$(stat -c %a "$OUTSIDE/file")" 750
    sbx -w "$OUTSIDE/file" sh -c 'sed -i s/old/new/ "$0"; chmod 600 "$0"' "$OUTSIDE/file"
    same "$(stat -c %a "$OUTSIDE/file") $(cat "$OUTSIDE/file")" "600 new"
    sbx -w "$OUTSIDE/file" sh -c 'umask 0; echo last >"$0.new"; mv "$0.new" "$0"' "$OUTSIDE/file"
    same "$(stat -c %a "$OUTSIDE/file") $(cat "$OUTSIDE/file")" "600 last"
}
