#!/usr/bin/env bats
# scratch, cache, device, socket, nested, and single files that are granted writable.
# shellcheck disable=SC2016,SC2154  # Scripts expand inside the step; bats sets stderr.

load lib/acl
load lib/common

not_as_root() {
    ((EUID != 0)) || skip "root cannot be nested"
}

holds() {
    [[ $(cat "$1") == "$2" ]]
}

# Starts a step that runs $1, waits for a file named go, and runs $2. Further words are options.
start_paused() {
    start sbx "${@:3}" -c "$1; touch ready; until [ -e go ]; do sleep 0.01; done; $2" 2>"$SCRATCH/said"
    eventually test -e ready
}

@test "a read-only workspace starts, and temporary and dot files work and vanish" {
    chmod a-w .
    run -0 sbx -c 'mktemp && mkdir -p ~/.cache/x && touch ~/.cache/x/y ~/.tool.lock'
    chmod u+w .
    [[ ! -e ~/.cache && ! -e ~/.tool.lock ]]
}

@test "multiprocessing works: Pool, Manager and forkserver" {
    cat >work.py <<'END'
import multiprocessing
if __name__ == "__main__":
    for method in "fork", "forkserver":
        context = multiprocessing.get_context(method)
        with context.Pool(2) as pool, context.Manager() as manager:
            print(sum(manager.list(pool.map(abs, [-1, -2]))))
END
    same "$(sbx python3 work.py)" $'3\n3'
}

@test "scratch shows the host's files under any name, and its writes vanish" {
    local folder=$OUTSIDE/$'a,b:c\\ d\n\xff'
    mkdir -p "$folder/sub"
    echo old | tee "$folder/sub/"{edited,removed}
    run -0 sbx --scratch "$folder" -c 'cd "$0/sub"; echo new >>edited; rm removed; touch made; cat edited; ls' "$folder"
    same "$output" $'old\nnew\nedited\nmade'
    same "$(cat "$folder"/sub/*)" $'old\nold'
    [[ ! -e $folder/sub/made ]]
}

@test "a hide holds beneath scratch" {
    mkdir "$OUTSIDE/sub"
    echo secret >"$OUTSIDE/sub/key"
    local script='cd "$0"; cat sub/key; mv sub other; cat other/key; ln sub/key link; cat link'
    run sbx --scratch "$OUTSIDE" -c "$script" "$OUTSIDE"
    has "$output" secret
    run sbx --scratch "$OUTSIDE" --hide "$OUTSIDE/sub/key" -c "$script" "$OUTSIDE"
    lacks "$output" secret
}

@test "scratch says why it cannot take a file, another's folder or one with a mount beneath" {
    not_as_root
    touch file
    run -125 sbx --scratch file true
    has "$output" "takes a folder"
    run -125 sbx --scratch /usr/share true
    has "$output" "does not belong to you"
    mkdir "$OUTSIDE/sub"
    not_under_landlock "it has no overlay, which a mount would be in the way of"
    run -125 bwrap --dev-bind / / --tmpfs "$OUTSIDE/sub" sbx --scratch "$OUTSIDE" true
    has "$output" "no mount beneath it"
}

@test "a dependency cache that cannot be scratch is read-only, and the step starts" {
    not_as_root
    mkdir -p ~/.cargo/registry/src/sub
    echo jar >~/.cargo/registry/src/file
    run -0 bwrap --dev-bind / / --tmpfs ~/.cargo/registry/src/sub sbx cat ~/.cargo/registry/src/file
    same "$output" jar
}

@test "a cache is kept for its workspace alone, and the host's folder is untouched" {
    mkdir ~/.npm ~/other
    echo host >~/.npm/file
    run -0 sbx --cache ~/.npm -c 'ls ~/.npm; echo kept >~/.npm/file'
    same "$output" ""
    same "$(sbx --cache ~/.npm cat ~/.npm/file)" kept
    same "$(sbx -C ~/other --cache ~/.npm ls ~/.npm)" ""
    same "$(cat ~/.npm/file)" host
    same "$(cat ~/.local/state/sbx/cache/1/*/*/file)" kept
}

@test "a cache may be missing on the host, lie in the workspace and hold other grants" {
    not_under_landlock "a cache in the workspace takes a mount"
    mkdir -p ~/.cache/models
    echo model >~/.cache/models/file
    local options=(--cache target/debug --cache ~/.absent/x --cache ~/.cache -r ~/.cache/models)
    sbx "${options[@]}" -c 'echo 1 | tee target/debug/a ~/.absent/x/a ~/.cache/a'
    run -0 sbx "${options[@]}" cat target/debug/a ~/.absent/x/a ~/.cache/a ~/.cache/models/file
    same "$output" $'1\n1\n1\nmodel'
    [[ ! -e target/debug/a && ! -e ~/.absent ]]
}

@test "a link that a step planted carries no scratch or cache" {
    sbx ln -s "$OUTSIDE" planted
    for flag in --scratch --cache; do
        run -125 sbx "$flag" planted true
        has "$output" "a link that a step could have made"
        sbx "$flag" "$OUTSIDE" true
    done
}

@test "a device is absent until it is granted" {
    local device
    for device in /dev/fuse /dev/net/tun /dev/kvm ""; do
        [[ -c $device ]] && break
    done
    [[ $device ]] || skip "the host has no spare device"
    run -1 sbx test -e "$device"
    sbx --device "$device" test -c "$device"
    run -125 sbx --read "$device" true
    has "$output" "--device"
}

@test "a granted device can be read and written, by itself or through its folder" {
    not_as_root
    local host=(bwrap --bind / / --dev /dev --dev-bind /dev/zero /dev/dri/card0)
    local script='echo x >/dev/dri/card0 && head -c3 /dev/dri/card0 | wc -c && ! touch /dev/dri/new 2>/dev/null'
    same "$("${host[@]}" sbx --device /dev/dri -c "$script")" 3
    "${host[@]}" sbx --device /dev/dri/card0 -c "$script"
    run -1 "${host[@]}" sbx -c "$script"
}

@test "device refuses what is no device" {
    for path in /etc/passwd /usr /dev /dev/pts; do
        run -125 sbx --device "$path" true
        has "$output" "$path"
    done
}

@test "an ssh agent answers only once its socket is granted" {
    export SSH_AUTH_SOCK=$OUTSIDE/agent
    start ssh-agent -D -a "$SSH_AUTH_SOCK" >/dev/null
    eventually test -S "$SSH_AUTH_SOCK"
    ssh-keygen -q -t ed25519 -N '' -C mine -f "$OUTSIDE/key"
    ssh-add "$OUTSIDE/key"
    run -2 sbx -e SSH_AUTH_SOCK ssh-add -l
    printf '[files]\nsocket = $SSH_AUTH_SOCK\n' >"$OUTSIDE/agent.ini"
    has "$(sbx -p "$OUTSIDE/agent.ini" ssh-add -l)" mine
    has "$(sbx -r "$OUTSIDE" --socket "$SSH_AUTH_SOCK" ssh-add -l)" mine
    run -1 sbx --socket "$SSH_AUTH_SOCK" test -e "$OUTSIDE/key"
    run -125 sbx --socket "$OUTSIDE" true
    has "$output" "not a socket"
}

@test "reset drops scratch, cache, device, socket and nested" {
    not_as_root
    mkdir -p ~/.config/sbx
    printf '[files]\nscratch=%s\ncache=~/.x\ndevice=?/dev/dri\nsocket=?/run/none\n[process]\nnested=yes\n' \
        "$OUTSIDE" >>~/.config/sbx/config.ini
    local keys='^(scratch|cache|device|socket|nested) = '
    same "$(sbx policy show | grep -cE "$keys")" 5
    same "$(sbx policy show --reset | grep -cE "$keys")" 0
}

@test "sbx and bubblewrap run inside only when nested" {
    not_as_root
    needs --nested
    local inner=(bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev echo inside)
    same "$(sbx --nested "${inner[@]}")" inside
    same "$(sbx --nested sbx echo inside)" inside
    run -1 sbx "${inner[@]}"
    run -125 sbx --nested=no sbx true
}

@test "a nested step cannot lift a read-only mount or a hide" {
    not_as_root
    needs --nested
    echo secret >.env
    local script='umount .env; umount -l .env; cat .env
        mkdir -p view; mount --bind . view; cat view/.env
        mount -o remount,bind,rw "$0"; touch "$0/made"; mount -t tmpfs none view && echo mounted'
    run sbx --nested --hide .env -r "$OUTSIDE" unshare -Urm sh -c "$script" "$OUTSIDE"
    has "$output" mounted
    lacks "$output" secret
    [[ ! -e $OUTSIDE/made ]]
    run sbx --nested -w "$OUTSIDE" unshare -Urm sh -c "$script" "$OUTSIDE"
    has "$output" secret
    [[ -e $OUTSIDE/made ]]
}

# bats test_tags=containment
@test "root cannot be nested" {
    only_as_root
    run -125 sbx --nested true
    has "$output" "cannot be nested"
}

@test "a single file is saved in place and by rename, in a private, absent or read-only folder" {
    local scripts=(
        'echo "[a] b = new" >"$0"'
        'sed -i s/old/new/ "$0"'
        'git config -f "$0" a.b new'
        'vim -Nes -u NONE -c "set bkc=no" -c s/old/new/ -c wq "$0"'
        'python3 -c "import os, sys; f = sys.argv[1]; print(\"new\", file=open(f + \"~\", \"w\"), flush=True); os.replace(f + \"~\", f)" "$0"'
    )
    mkdir ~/shown
    for file in ~/.tool.conf "$OUTSIDE/file" ~/shown/file; do
        for script in "${scripts[@]}"; do
            echo "[a] b = old" >"$file"
            chmod 640 "$file"
            run -0 sbx -r ~/shown -w "$file" -c "$script" "$file"
            same "$output" ""
            has "$(cat "$file")" new
            same "$(stat -c %a "$file")" 640
        done
    done
    same "$(find ~/shown "$OUTSIDE" -type f ! -name file)" ""
}

@test "the neighbours of a single file stay read-only or hidden" {
    mkdir "$OUTSIDE/sub"
    echo text | tee "$OUTSIDE"/{file,other,secret}
    ln -s other "$OUTSIDE/link"
    run -0 sbx -r "$OUTSIDE" -w "$OUTSIDE/file" --hide "$OUTSIDE/secret" -c 'cd "$0"; exec 2>/dev/null
        echo x >other || echo a; rm other || echo b; touch sub/x || echo c; cat secret || echo d; cat link' "$OUTSIDE"
    same "$output" $'a\nb\nc\nd\ntext'
}

@test "a save reaches the host while the step runs, and a host's edit reaches the step" {
    echo old >~/.conf
    start_paused 'sed -i s/old/step/ ~/.conf' 'until grep -q host ~/.conf; do sleep 0.01; done; sed -i s/host/both/ ~/.conf' -t 10 -w ~/.conf
    eventually holds ~/.conf step
    echo host >~/.conf
    touch go
    wait "$PID"
    same "$(cat ~/.conf "$SCRATCH/said")" both
}

@test "a save survives a time-out and a killed sbx" {
    echo old >~/.conf
    run -124 sbx -t 300ms -w ~/.conf -c 'trap "sed -i s/old/timed/ ~/.conf; exit" TERM; sleep 9 & wait'
    same "$(cat ~/.conf)" timed
    # While the file is open, nothing but the last round can carry it.
    start_paused 'exec 5>~/.conf; echo killed >&5' true -w ~/.conf
    same "$(cat ~/.conf)" timed
    kill -KILL "$PID"
    eventually holds ~/.conf killed
}

@test "when both sides change a single file, both versions are kept and sbx says so" {
    echo old >~/.conf
    start_paused 'exec 5>~/.conf; echo step >&5' true -w ~/.conf
    echo host >~/.conf
    touch go
    wait "$PID"
    same "$(cat ~/.conf ~/.conf.sbx-conflict)" $'host\nstep'
    has "$(cat "$SCRATCH/said")" .conf.sbx-conflict
}

@test "lines that both sides append to a single file all arrive" {
    echo old >~/.log
    start_paused 'exec 5>>~/.log; echo one >&5' 'echo two >&5' -w ~/.log
    eventually holds ~/.log $'old\none'
    echo host >>~/.log
    touch go
    wait "$PID"
    same "$(cat ~/.log)" $'old\none\nhost\ntwo'
}

@test "a single file that is saved by rename keeps its ACL" {
    echo old >"$OUTSIDE/file"
    set_acl access "$OUTSIDE/file"
    local before
    before=$(rights "$OUTSIDE/file")
    sbx -w "$OUTSIDE/file" -c "sleep 0.1; sed -i s/old/new/ $OUTSIDE/file"
    same "$(cat "$OUTSIDE/file") $(rights "$OUTSIDE/file")" "new $before"
}

@test "an addition to a single file that meets a full disk is not repeated" {
    # shellcheck disable=SC2016
    run -0 unshare -Urm bash -ec '
        mount -t tmpfs -o size=64K none "$0"
        echo old >"$0/log" && head -c 40K /dev/zero >"$0/filler"
        sbx -w "$0/log" -c "seq 9000 >>$0/log; read -r" < <(
            for _ in {1..2000}; do (($(stat -c %s "$0/log") > 4)) && break; sleep 0.01; done
            rm "$0/filler" && echo)
        cmp "$0/log" <(echo old; seq 9000)' "$OUTSIDE"
}

@test "a link or a FIFO in place of a single file is not followed" {
    echo old >~/.conf
    echo secret >"$OUTSIDE/secret"
    for script in 'ln -sf "$0" ~/.conf' 'rm ~/.conf; mkfifo ~/.conf' 'rm ~/.conf'; do
        run -0 sbx -w ~/.conf -c "$script" "$OUTSIDE/secret"
        has "$output" "the host's file stays"
        [[ ! -L ~/.conf ]]
        same "$(cat ~/.conf)" old
    done
}
