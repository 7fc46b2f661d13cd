# Path rules: read, write, bind, hide and guard, whatever the paths look like.
# bats file_tags=containment
# shellcheck disable=SC2016,SC2154

load lib/common

@test "read shows a path and write opens it, for folders and single files" {
    echo data >"$OUTSIDE/file"
    run ! sbx cat "$OUTSIDE/file"
    for path in "$OUTSIDE" "$OUTSIDE/file"; do
        sbx -r "$path" grep -q data "$OUTSIDE/file"
        run ! sbx -r "$path" tee -a "$OUTSIDE/file" <<<no
        sbx -w "$path" tee -a "$OUTSIDE/file" <<<yes
    done
    same "$(xargs <"$OUTSIDE/file")" "data yes yes"
}

@test "the more specific path wins, and on the same path the later rule" {
    mkdir -p "$OUTSIDE/a/b"
    run sbx -w "$OUTSIDE/a/b" -r "$OUTSIDE/a" -w "$OUTSIDE" touch "$OUTSIDE"/{1,a/2,a/b/3}
    same "$(cd "$OUTSIDE" && find . -type f | sort | xargs)" "./1 ./a/b/3"
    run ! sbx -w "$OUTSIDE" -r "$OUTSIDE" touch "$OUTSIDE/4"
    sbx -r "$OUTSIDE" -w "$OUTSIDE" touch "$OUTSIDE/4"
    run ! sbx -r "$OUTSIDE" --hide "$OUTSIDE" ls "$OUTSIDE"
    sbx --hide "$OUTSIDE" -r "$OUTSIDE" ls "$OUTSIDE"
}

@test "a grant beneath a hidden folder shows only itself" {
    mkdir -p conf/tool
    echo open >conf/tool/file
    echo secret >conf/key
    run sbx --hide conf -r conf/tool sh -c 'cat conf/tool/file conf/key; ls conf'
    same "${lines[0]}" open
    lacks "$output" secret
    has "$output" "Permission denied"
}

@test "a missing path is an error that names the rule, unless it is optional" {
    run -125 sbx -r nothing true
    has "$output" "--read: $WORK/nothing: No such file or directory (make it, or put ?"
    sbx -r '?nothing' --hide nothing --guard nothing true
    same "$(ls -A)" ""
}

@test "bind shows a path elsewhere, and only there" {
    needs --bind "/usr -> /u"
    echo data >"$OUTSIDE/file"
    same "$(sbx --bind "$OUTSIDE -> /models/x" cat /models/x/file)" data
    run ! sbx --bind "$OUTSIDE -> /models" touch /models/new
    run ! sbx --bind "$OUTSIDE -> /models" ls "$OUTSIDE"
    sbx --bind-write "$OUTSIDE -> /models" touch /models/new
    test -e "$OUTSIDE/new"
    same "$(sbx --bind "$OUTSIDE/file -> /bin/yes" cat /bin/yes)" data
}

@test "a bind makes no mount point on the host" {
    needs --bind "/usr -> /u"
    run -125 sbx --bind "$OUTSIDE -> $WORK/new" true
    has "$output" "has no such entry"
    mkdir new
    sbx --bind "$OUTSIDE -> $WORK/new" true
}

@test "hide and guard hold through a bind, by either spelling" {
    needs --bind "/usr -> /u"
    echo secret >"$OUTSIDE/key"
    for spelling in "$OUTSIDE/key" /m/key '/m/k*'; do
        run ! sbx --bind-write "$OUTSIDE -> /m" --hide "$spelling" cat /m/key
        run ! sbx --bind-write "$OUTSIDE -> /m" --guard "$spelling" touch /m/key
    done
    run ! sbx --bind "/etc -> /e" cat /e/shadow
    sbx --bind-write "$OUTSIDE -> /m" touch /m/key
}

@test "a hidden file cannot be read, replaced, moved, linked or opened up" {
    echo secret >.env
    run sbx --hide .env sh -c 'chmod 644 .env; mv .env a; ln .env b; cp .env c; rm -f .env
        echo x >.env; cat .env a b c'
    lacks "$output" secret
    same "$(cat .env)" secret
    same "$(sbx cat .env)" secret
}

@test "globs match at their own depth, and ** at any" {
    mkdir -p a/b .hidden
    for file in .env .env.local a/.env a/b/.env .hidden/.env a/key.pem other; do
        echo "$file" >"$file"
    done
    readable() { sbx "$@" find . -type f -readable -printf '%P\n' 2>/dev/null | LC_ALL=C sort | xargs; }
    same "$(readable --hide './.env*')" ".hidden/.env a/.env a/b/.env a/key.pem other"
    same "$(readable --hide '**/.env' --hide '*/*.pem')" ".env.local other"
    same "$(readable --hide 'a/**')" ".env .env.local .hidden/.env other"
    same "$(readable --hide '**/b/**/.e?v' --hide './[.o]*')" "a/.env a/key.pem"
}

@test "many globs cost one walk, and none at a fixed depth" {
    mkdir -p deep/{a,b,c}
    local flat=() deep=()
    for n in {1..15}; do
        flat+=(--hide "./*.x$n")
        deep+=(--hide "**/*.x$n" --hide "deep/**/*.y$n")
    done
    opens() { strace -e trace=openat sbx "$@" true 2>&1 | grep -c "$WORK/deep.*O_DIRECTORY"; }
    same "$(opens "${flat[@]}")" "$(opens)"
    same "$(opens "${deep[@]}")" $(($(opens) + 4))
}

@test "a folder closed in one run does not unhide its files in the next" {
    mkdir conf
    echo secret >conf/key
    sbx --hide conf/key chmod 0 conf
    for rule in conf/key '**/key'; do
        run sbx --hide "$rule" sh -c 'chmod 755 conf; cat conf/key'
        lacks "$output" secret
        chmod 0 conf
    done
    same "$(sbx sh -c 'chmod 755 conf; cat conf/key')" secret
}

@test "a guarded file is readable and cannot change, until it is unguarded" {
    echo rules >Makefile
    run sbx --guard Makefile sh -c 'echo x >Makefile; rm -f Makefile; mv Makefile old
        echo x >new; mv new Makefile; cat Makefile'
    same "${lines[-1]}" rules
    same "$(cat Makefile)" rules
    sbx --guard 'Make*' --unguard Makefile sh -c 'echo x >Makefile'
    same "$(cat Makefile)" x
}

@test "a guard grants nothing" {
    echo secret >"$OUTSIDE/key"
    run ! sbx --guard "$OUTSIDE/key" cat "$OUTSIDE/key"
    run ! sbx -r "$OUTSIDE" --unguard "$OUTSIDE/key" touch "$OUTSIDE/key"
    sbx -w "$OUTSIDE" --guard "$OUTSIDE/key" cat "$OUTSIDE/key"
}

@test "the folders above a guarded, hidden or read-only path keep their names" {
    mkdir -p a/b
    touch a/b/file
    for rule in --guard --hide --read; do
        run ! sbx $rule a/b/file mv a moved
        run ! sbx $rule a/b/file mv a/b a/moved
        under_landlock || run ! sbx $rule a/b/file sh -c 'ls /dev/.sbx/pins'
    done
    sbx mv a moved
}

@test "files still move freely in and out of those folders" {
    mkdir -p a/b
    touch a/b/file other
    sbx --guard a/b/file python3 -c 'import os; os.rename("other", "a/b/other"); os.link("a/b/other", "x")'
    test -e a/b/other
}

@test "a guarded or hidden link holds both itself and its target" {
    echo original >target
    ln -s target link
    run sbx --guard link sh -c 'echo x >link; echo x >target; rm link; ln -sfn other link'
    same "$(readlink link) $(cat target)" "target original"
    run sbx --hide link sh -c 'rm link; cat link target'
    lacks "$output" original
    sbx rm link
}

@test "the user's own links are followed, anywhere in a path, and exist inside" {
    mkdir -p "$OUTSIDE/real/sub"
    echo data >"$OUTSIDE/real/sub/file"
    ln -s real "$OUTSIDE/one"
    ln -s "$OUTSIDE/one/sub/../sub" ~/two
    same "$(sbx -r ~/two/file cat ~/two/file "$OUTSIDE/real/sub/file" | xargs)" "data data"
    run ! sbx -r "$OUTSIDE" --hide ~/two/file cat "$OUTSIDE/real/sub/file"
    ln -s loop ~/loop
    run -125 sbx -r ~/loop true
    has "$output" "Too many levels"
}

@test "a home folder reached through a link is private all the same" {
    echo secret >~/key
    ln -s home "$SCRATCH/link"
    HOME=$SCRATCH/link run -0 sbx sh -c 'touch ~/.x; ls ~/'
    same "$output" project
}

@test "a link that a step planted does not redirect a later rule" {
    mkdir ~/.ssh
    echo secret >~/.ssh/id
    sbx -w "$OUTSIDE" sh -c 'ln -s "$1" data; ln -s "$1" "$0/data"' "$OUTSIDE" ~/.ssh
    for path in data data/id "$OUTSIDE/data"; do
        run -125 sbx --workspace-mode read -r "$path" cat ~/.ssh/id
        has "$output" "is a link that a step could have made"
        run -125 sbx --bind "$path -> /m" true
    done
    run -125 sbx -C data true
    run -125 sbx --result data/id true
    same "$(sbx -r ~/.ssh -r data cat data/id)" secret
}

@test "a planted link does not lift a guard or a hide" {
    mkdir hooks plain
    echo secret >.env
    ln -s hooks out
    ln -s .env data
    run -125 sbx --guard hooks -w out touch hooks/x
    run -125 sbx --hide .env -r data cat .env
    run sbx --guard hooks --unguard out touch hooks/x
    test ! -e hooks/x
    ln -sfn plain out
    sbx --guard hooks -w out touch out/x
}

@test "odd bytes in paths change nothing" {
    local name=$'a b,c:d\\e*[f]\t\n\xff\e[31m#'
    mkdir "$OUTSIDE/$name" "$name"
    echo data | tee "$OUTSIDE/$name/file" "$name/key" >/dev/null
    same "$(sbx -r "$OUTSIDE/$name" cat "$OUTSIDE/$name/file")" data
    cd "$name"
    same "$(sbx cat key)" data
    run ! sbx --hide 'k*' cat key
    run -125 sbx -r missing true
    has "$output" '\x0a\xff\x1b[31m'
}

@test "ten thousand rules all hold, with few descriptors" {
    needs --checked=no # the broker keeps each writable folder open
    mkdir "$OUTSIDE"/{1..4000} {1..3000}
    touch {1..3000}/key
    {
        echo '[files]'
        printf "write = $OUTSIDE/%s\n" {1..4000}
        printf 'hide = %s/key\n' {1..3000}
        printf "read = ?$OUTSIDE/missing%s\n" {1..3000}
    } >"$SCRATCH/many.ini"
    ulimit -n 64
    run -0 sbx -p "$SCRATCH/many.ini" sh -c 'find . -name key -readable | wc -l
        find "$0" -mindepth 1 -writable | wc -l; mv 2999 x 2>/dev/null || echo pinned' "$OUTSIDE"
    same "$(xargs <<<"$output")" "0 4000 pinned"
}

@test "no step can change a policy file in use, or sbx's own state" {
    mkdir -p conf ~/.config/sbx
    printf '[limits]\ntime = 1m\n' | tee -a conf/p.ini ~/.config/sbx/config.ini >/dev/null
    run sbx -p conf/p.ini -w ~ -w conf/p.ini --unguard conf/p.ini sh -c '
        echo x >conf/p.ini; mv conf c; echo x >~/.config/sbx/config.ini; mv ~/.config ~/c
        ls ~/.local/state/sbx && echo listed; mv ~/.local ~/l; touch ~/made'
    lacks "$output" listed
    test -e ~/made -a -d ~/.local/state/sbx
    same "$(cat conf/p.ini ~/.config/sbx/config.ini | grep -c time)" 2
    sbx sh -c 'echo x >conf/p.ini'
}

@test "the whole host can be granted, and the private folders stay private" {
    echo secret >~/key
    sbx -r / sh -c 'test -d /var/lib && test ! -e ~/key && touch /tmp/x made && ! touch /var/x'
    same "$(sbx -r / -r ~ cat ~/key)" secret
    run -125 sbx -r /proc/1 true
    run -125 sbx -w /dev/null true
    has "$output" "is a device"
}

@test "a bind of / shows no second way to a hidden file, nor to sbx's own folders" {
    needs --bind "/usr -> /u"
    mkdir ~/data
    echo secret >~/data/key
    local look='cat /view/proc/*/lower/key "/view$0"; ls /view/proc/root'
    run ! sbx --scratch ~/data --hide ~/data/key --bind '/ -> /view' sh -c "$look" ~/data/key
    lacks "$output" secret
    same "$(sbx --scratch ~/data --bind '/ -> /view' cat "/view$HOME/data/key")" secret
}

@test "neither a workspace nor a rule opens a part of sbx's state or wiring" {
    mkdir -p ~/.local/state/sbx/trust ~/.config/sbx/wiring/1
    run -125 sbx -C ~/.local/state/sbx/trust touch made
    has "$output" "where sbx keeps its own state"
    run -125 sbx -C /proc/sys true
    has "$output" "a /proc and a /dev of its own"
    for flag in -C -w; do
        run -125 sbx $flag ~/.config/sbx/wiring/1 touch ~/.config/sbx/wiring/1/made
        has "$output" "sbx setup"
    done
    same "$(find ~ -name made)" ""
    sbx -r ~/.config/sbx/wiring/1 ls ~/.config/sbx/wiring/1
}

@test "a match whose path is too long to hide stops the run" {
    (
        while ((${#PWD} < 3850)); do
            mkdir "$(printf %0100d 0)" && cd 0* || exit
        done
        echo secret >"$(printf %0250d 0).key"
    )
    same "$(sbx --hide '**/*.pem' find . -name '*.key' -execdir cat {} +)" secret
    run -125 sbx --hide '**/*.key' true
    has "$output" "nested too deeply"
    rm -r 0*
}

@test "a link at the base of a glob is held like any other" {
    mkdir real
    echo secret >real/a.key
    ln -s real conf
    run ! sbx --hide 'conf/*.key' rm conf
    run ! sbx --hide 'conf/*.key' cat real/a.key
    sbx rm conf
}

@test "a planted link is not followed to a profile, nor to the source of a bind" {
    needs --bind "/usr -> /u"
    echo planted-token >~/.token
    sbx sh -c 'ln -s ~/.token ci.ini; ln -s . out'
    run -125 sbx -p ci.ini true
    lacks "$output" planted-token
    run -125 sbx --bind-write 'out -> /out' true
    sbx --bind-write '. -> /out' true
}

@test "a step cannot write the user's first configuration" {
    not_under_landlock "the test itself has written that configuration"
    mkdir ~/.config
    run ! sbx -w ~/.config sh -c 'mkdir -p ~/.config/sbx && touch ~/.config/sbx/config.ini'
    sbx -w ~/.config sh -c 'mkdir -p ~/.config/other && touch ~/.config/other/config.ini'
}

@test "the workspace's mode takes its place among the rules for its path" {
    run ! sbx -w . --workspace-mode read touch made
    sbx --workspace-mode read -w . touch made
    has "$(sbx -v -C /opt true 2>&1)" "write /opt"
}
