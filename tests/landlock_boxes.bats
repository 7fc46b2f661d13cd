# Boxes with no namespaces: each step has a process tree of its own, and the box's folders are links.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154,SC2034,SC2088

SBX_TEST_ISOLATION=landlock
load lib/common

setup() {
    common_setup
    BOX=b$$-$RANDOM
    NAP=$(unique_seconds)
    ((${SBX_PATIENCE:-1} == 1)) || NAP=6$NAP
}

in_box() { sbx -b "$BOX" "$@"; }
go_live() { in_box -c "sleep $NAP &"; }
needs_namespaces() { sbx --isolation namespace true 2>/dev/null || skip "needs user namespaces"; }

# broker_of PID: the nearest ancestor that has a seccomp listener, by name.
broker_of() {
    local pid=$1
    while pid=$(awk '/^PPid/ {print $2}' "/proc/$pid/status") && ((pid > 1)); do
        if [[ $(ls -l "/proc/$pid/fd" 2>/dev/null) == *"seccomp notify"* ]]; then
            cat "/proc/$pid/comm"
            return
        fi
    done
}

# Yama lets only an ancestor read a process's memory.
@test "a step's broker is an ancestor of its processes, also once they are in the background" {
    go_live
    start sbx -b "$BOX" -c '(setsid sh -c "echo \$\$ >pid; until test -e end; do sleep 0.02; done; echo served >late" &)
        until test -e go; do sleep 0.02; done; exit 7'
    eventually test -s pid
    same "$(broker_of "$(<pid)")" sbx
    touch go
    wait "$PID" || same $? 7
    eventually eval '[[ $(broker_of "$(<pid)") == sbx-background ]]'
    touch end
    eventually test -s late
}

@test "\$HOME keeps its path and its files, and the kernel's own path for it works" {
    home=$(in_box -c 'cp /bin/echo ~/tool; echo kept >/tmp/note; echo "$HOME"')
    go_live
    same "$(in_box -c 'echo "$HOME"')" "$home"
    sbx box stop "$BOX"
    same "$(in_box -c '~/tool "$HOME"; cat "$TMPDIR/note"')" "$home"$'\nkept'
    same "$(in_box -c 'cd; echo one >"$(pwd -P)/file"; cat "$(realpath file)"')" one
    in_box -c 'cd; mkdir -p ~/a/b "$(pwd -P)/c/d" && test -d a/b && test -d c/d'
    run ! sbx -b other -c "cat $home/file"
    run ! sbx -b other -c "cat $(in_box -c 'cd; pwd -P')/file"
}

@test "a box's home opens whole under either back end, also after its daemon was killed" {
    needs_namespaces
    mkdir ~/tools
    cp /bin/echo ~/tools/say
    in_box --isolation namespace -c 'mkdir ~/tools; echo own >~/tools/note; echo first >~/note'
    before=$(in_box --isolation namespace -c 'cd; find . | sort')
    same "$(in_box -r ~/tools -c "~/tools/say run; cat ~/note; ls ~/tools; sleep $NAP &")" $'run\nfirst\nsay'
    kill -KILL "$(pgrep -xf "sbx-box $BOX" | head -1)"
    eventually gone "$NAP"
    same "$(in_box --isolation namespace -c 'cd; find . | sort; cat tools/note')" "$before"$'\nown'
    same "$(in_box -c 'cat ~/tools/note')" own
}

@test "a box with a stage is refused, and stays as it was" {
    needs_namespaces
    in_box --isolation namespace --stage -c 'echo staged >file'
    run -125 in_box -c 'echo direct >file'
    has "$output" "box $BOX has a stage"
    run -125 sbx box cp "$BOX:file" "$OUTSIDE/copy"
    test ! -e file
    same "$(in_box --isolation namespace cat file)" staged
}

@test "a later step signals an earlier one's process, and another box cannot" {
    in_box -c "sleep $NAP & echo \$! >pid"
    run ! sbx -b other -c 'kill $(cat pid)'
    run ! sbx -b other -c 'cat /proc/$(cat pid)/cmdline'
    alive "$NAP"
    same "$(in_box pgrep -xf "sleep $NAP")" "$(<pid)"
    in_box -c 'kill $(cat pid)'
    eventually gone "$NAP"
}

@test "a grant, a revocation and a later mask reach background processes" {
    mkdir "$OUTSIDE/data"
    echo seen >"$OUTSIDE/data/file"
    mkfifo ask
    in_box -c 'while read -r path <ask; do cat "$path" >draft 2>&1; mv draft answer; done &'
    read_there() { rm -f answer && echo "$1" >ask && eventually test -e answer && cat answer; }
    has "$(read_there "$OUTSIDE/data/file")" "No such file"
    sbx policy allow -b "$BOX" -r "$OUTSIDE/data"
    same "$(read_there "$OUTSIDE/data/file")" seen
    sbx policy revoke -b "$BOX" -r "$OUTSIDE/data"
    has "$(read_there "$OUTSIDE/data/file")" "No such file"
    printf 'PORT=80\nAPI_KEY=%s\n' "sk-live-$RANDOM-abcdefghijklmnop" >.env
    in_box true
    run -0 read_there .env
    has "$output" PORT=80
    [[ $output != *abcdefghijklmnop* ]]
}
