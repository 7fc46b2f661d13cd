# A box's file system: what it keeps, and what a staged step can and cannot reach.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

make_repository() {
    git_setup
    mkdir -p sub .vscode
    echo old | tee file sub/file .vscode/tasks.json >/dev/null
    git add -A
    git commit -q --amend -m first
}

# Names, types, modes, times and content.
fingerprint() {
    (cd "$1" && find . -printf '%p %y %m %T@ %C@ %l\n' -type f -exec cksum {} + | sort)
}

@test "a box keeps its home, /tmp and /var/tmp, for itself alone" {
    run sbx -b one -c 'for f in ~/kept /tmp/kept /var/tmp/kept; do echo 1 >$f; done'
    same "$status $output" "0 "
    same "$(sbx -b one cat ~/kept /tmp/kept /var/tmp/kept | xargs)" "1 1 1"
    same "$(sbx -b one stat -c %a:%u ~ /tmp /var/tmp | xargs)" "700:$UID 1777:$UID 1777:$UID"
    run ! sbx -b two -c 'cat ~/kept || cat /tmp/kept || cat /var/tmp/kept'
    [[ ! -e ~/kept ]]
}

@test "no rule shows a box to another" {
    sbx -b one -c 'echo secret >~/kept'
    kept=$(find ~/.local/state -name kept)
    same "$(cat "$kept")" secret
    run ! sbx -b two --write ~ cat "$kept"
    run ! sbx -b two -C ~ cat "$kept"
    run -125 sbx -b two --read "$kept" true
    has "$output" "where sbx keeps its own state"
}

@test "whatever a step leaves where a mount belongs, the next one starts and stays inside" {
    mkdir -p ~/a/{link,file,closed}/data
    echo host >~/a/single
    for box in plain staged; do
        [[ $box == plain ]] || sbx -b $box --stage true
        sbx -b $box -c "mkdir -p ~/a/closed ~/a/single/x && ln -s '$OUTSIDE' ~/a/link &&
            echo mine >~/a/file && rm -f ~/.gitconfig && mkfifo ~/.gitconfig && chmod 0 ~/a/closed ~/a ~ /tmp"
        [[ $box == plain ]] || sbx box snapshot $box spoilt
        git config --global user.name Host
        run -0 sbx -b $box -r ~/a/link/data -r ~/a/file/data -r ~/a/closed/data -r ~/a/single \
            -c 'ls ~/a/{link,file,closed}/data >/dev/null && cat ~/a/single ~/a/file.sbx-moved-1'
        same "${lines[*]}" "host mine"
        rm ~/.gitconfig
        [[ $box == plain ]] || sbx box rm $box --force
    done
    same "$(ls -A "$OUTSIDE")" ""
}

@test "git's preferences follow the host until the box sets its own" {
    git config --global user.name First
    same "$(sbx -b one git config --global user.name)" First
    git config --global user.name Second
    same "$(sbx -b one git config --global user.name)" Second
    sbx -b one git config --global user.name Mine
    same "$(sbx -b one git config --global user.name)" Mine
}

@test "granted files, scratch and caches work in a kept home, and do not stay in it" {
    mkdir ~/store
    echo host | tee ~/store/file >~/.toolrc
    sbx --stage -w ~/.toolrc --scratch ~/store --cache ~/.cache/x -c 'sed -i s/host/step/ ~/.toolrc \
        ~/store/file && echo cached >~/.cache/x/file'
    same "$(cat ~/.toolrc ~/store/file | xargs)" "step host"
    same "$(sbx --stage --cache ~/.cache/x cat ~/.cache/x/file)" cached
    run ! sbx --stage -c 'cat ~/.toolrc || cat ~/store/file || cat ~/.cache/x/file'
}

@test "a staged step changes nothing in the project, by any rule" {
    make_repository
    before=$(fingerprint .)
    sbx --stage -c 'echo new >file && rm -r .vscode && echo x | tee .envrc .git/hooks/pre-push &&
        git remote add up https://example.com/up && git commit -qam second'
    sbx -b default -w sub -w file --unguard .git/config --cache build/cache --bind-write "sub -> /sub" \
        -c 'echo 1 >sub/a && echo 2 >/sub/b && echo 3 >>file && git config a.b c && touch build/cache/x'
    sbx -b default -w ~ --bind-write "$HOME -> /other" -c 'echo 4 >/other/project/c && echo 5 >d'
    sbx -b default --workspace-mode none -w sub -c 'echo 6 >sub/e'
    same "$(fingerprint .)" "$before"
    same "$(sbx -b default cat file sub/a sub/b c d sub/e .envrc | xargs)" "new 3 1 2 4 5 6 x"
    same "$(sbx -b default git log --format=%s | xargs)" "second first"
}

@test "a write rule outside the workspace is not staged" {
    sbx --stage -w "$OUTSIDE" touch "$OUTSIDE/file"
    [[ -e $OUTSIDE/file ]]
}

@test "workspace = read shows a staged box's tree, read-only" {
    sbx --stage -c 'echo staged >file'
    same "$(sbx -b default --workspace-mode read cat file)" staged
    run ! sbx -b default --workspace-mode read touch other
    sbx -b default touch other
}

@test "a linked work tree's common folder is staged with it" {
    make_repository
    git worktree add -q ~/linked
    before=$(fingerprint .)
    cd ~/linked
    sbx --stage -c 'echo new >file && git commit -qam second && git config user.name Step'
    sbx box fork default copy
    same "$(sbx -b copy -c 'git log --format=%s && git config user.name' | xargs)" "second first Step"
    same "$(fingerprint "$WORK")" "$before"
}

@test "hidden and guarded paths hold in a stage, the box's own files too" {
    mkdir -p deep/er
    echo secret | tee deep/er/.env >Makefile
    sbx --stage -c 'touch deep/er/.env && echo staged | tee .env.local >new.mk'
    rules=(-b default --hide '**/.env*' --guard Makefile --guard new.mk)
    for attempt in 'cat deep/er/.env' 'cat .env.local' 'ln deep/er/.env x' 'echo >Makefile' \
        'rm Makefile' 'echo >new.mk' 'mv deep moved && cat moved/er/.env'; do
        run ! sbx "${rules[@]}" -c "$attempt"
        lacks "$output" secret
    done
    same "$(sbx -b default -c 'cat deep/er/.env .env.local && rm Makefile new.mk' | xargs)" "secret staged"
}

@test "a rule about a path that the stage has deleted or replaced stops no step" {
    mkdir -p a/b c
    touch a/b/hidden c/guarded d
    sbx --stage -c "rm -r a c d && ln -s '$OUTSIDE' a && mkdir d && chmod 0 ."
    sbx -b default --hide a/b/hidden --guard c/guarded --hide d -w c touch file
}

@test "a policy file in use stays read-only in a stage" {
    echo '[limits]' >my.ini
    run ! sbx --stage -p my.ini -c 'echo >>my.ini'
    sbx --stage -c 'echo >>my.ini'
}

@test "staged git settings last, hide credentials, and take in the host's edits" {
    make_repository
    git remote add origin https://me:token@example.com/repo
    run -0 sbx --stage -c 'git remote add up https://example.com/up && cat .git/config'
    lacks "$output" token
    sbx box snapshot default one
    git config pull.rebase true
    sbx -b default git config user.name Step
    same "$(sbx -b default -c 'git remote; git config pull.rebase; git config user.name' | xargs)" \
        "origin up true Step"
    sbx box rollback default one
    same "$(sbx -b default --workspace-mode read -c 'git remote; git config user.name' | xargs)" \
        "origin up A. Tester"
    sbx -b default -c 'copy=$(readlink .git/config) && rm "$copy" && mkfifo "$copy"'
    run -0 sbx -b default git remote
    has "$output" "starts afresh"
}

@test "any bytes may be in the paths of the workspace and the state folder" {
    odd=$'a:b,c=\\d "e\n\xff'
    mkdir "$odd"
    cd "$odd"
    export XDG_STATE_HOME=$OUTSIDE/$odd
    sbx --stage -c 'echo 1 >file'
    sbx box snapshot default one
    same "$(sbx --stage cat file)" 1
}

@test "what cannot be staged is refused with a cure" {
    cd ~
    run -125 sbx --stage true
    has "$output" "no workspace to stage"
    cd "$WORK"
    XDG_STATE_HOME=$WORK/state run -125 sbx --stage true
    has "$output" "set XDG_STATE_HOME"
    mkdir mounted
    run -125 unshare -Urm sh -c 'mount -t tmpfs none mounted && sbx --stage true'
    has "$output" "something is mounted beneath it"
    XDG_STATE_HOME=$OUTSIDE run -125 unshare -Urm sh -c 'mount -t ramfs none "$0" && sbx --stage true' "$OUTSIDE"
    has "$output" "cannot hold an overlay"
    XDG_STATE_HOME=$OUTSIDE run unshare -Urm sh -c 'mount -t ramfs none "$0" && sbx doctor' "$OUTSIDE"
    has "$output" "--stage is refused"
    sbx --stage true
}

@test "root stages another user's workspace as that user" {
    only_as_root
    make_repository
    chown -R 1234:1234 .
    sbx --stage -c 'echo new >file && git config user.name Step && touch ~/kept /tmp/kept'
    sbx box snapshot default one
    run -0 sbx --stage -c 'git config user.email a@b && git commit -qam x && stat -c %u . file ~ ~/kept /tmp'
    same "${lines[*]}" "1234 1234 1234 1234 1234"
    same "$(cat file)" old
}

@test "files of another group or user are refused or named" {
    only_as_root
    touch shared
    chown -R 1234:1234 ~
    # The folders above are root's alone, so these are mounted where the user can reach them.
    as_user() {
        unshare -m sh -c 'mount --rbind "$0" /mnt && mount --bind "$1" /srv && cd /mnt/home/project &&
            HOME=/mnt/home exec setpriv --reuid 1234 --regid 1234 --clear-groups /srv/sbx -b "$2" \
            --stage touch new' "$SCRATCH" "$BUILD" "$1"
    }
    chmod 755 "$SCRATCH"
    chgrp 4321 shared
    run -0 as_user one
    has "$output" "shared belongs to group 4321"
    chgrp 4321 .
    run -125 as_user two
    has "$output" "chgrp -R"
    chown 4321 .
    run -125 as_user three
    has "$output" "stage a clone"
}

@test "a hidden file stays hidden from a staged step when the host replaces it" {
    echo old >.env
    start sbx --stage -w "$OUTSIDE" --hide .env -c "touch '$OUTSIDE/up'
        until test -e '$OUTSIDE/go'; do sleep 0.02; done; ! cat .env"
    eventually test -e "$OUTSIDE/up"
    echo new >next
    mv next .env
    touch "$OUTSIDE/go"
    wait "$PID"
    same "$(sbx --stage cat .env)" new
}

@test "policy show names the staged mount" {
    run -0 sbx policy show --stage
    has "$output" "staged    $WORK"
}

@test "a step that joins a live stage sees the host's edits" {
    echo old >file
    sbx --stage -c 'cat file new; sleep 20 >/dev/null 2>&1 &'
    echo edited | tee next >new
    mv next file
    run sbx --stage cat file new
    sbx box stop default
    same "${lines[*]}" "edited edited"
}

@test "rm keeps what a process saves as it is stopped" {
    sbx --stage -c '(trap "echo work >saved; exit" TERM; touch ~/up; sleep 60 & wait) &'
    eventually sbx --stage -c 'test -e ~/up'
    run -1 sbx box rm default
    has "$(sbx box diff --stat)" saved
    sbx box rm default --force
}
