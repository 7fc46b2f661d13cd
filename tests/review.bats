#!/usr/bin/env bats
# Merges and picked hunks in sbx box apply; folds and the pager in sbx box diff.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git
load lib/stage

# The lines of a file that are no plain numbers.
edits() {
    grep '[a-z]' "$@" | xargs
}

# picks ANSWERS [FLAG...]
picks() {
    tr ' ' '\n' <<<"$1" | sbx box apply -p "${@:2}"
}

on_terminal() {
    script -qec "env TERM=xterm $1" /dev/null </dev/null
}

@test "edits to different parts of a file are merged, as the diff says, and both sides then agree" {
    seq 30 | tee file same >/dev/null
    stage 'sed -i s/^5$/box/ file same; chmod +x file'
    sbx box snapshot default frozen
    sed -i 's/^7$/host/' file same
    sed -i 's/^5$/box/' same
    same "$(listed .merged) / $(listed .conflict)" "file same / "
    cp file same "$OUTSIDE"
    sbx box diff | git -C "$OUTSIDE" apply
    run -0 sbx box apply
    has "$output" "merged file"
    same "$(edits file) $(stat -c %a file)" "box host 755"
    cmp file "$OUTSIDE/file"
    cmp file same
    same "$(stage 'cat file') $(listed)" "$(cat file) "
}

@test "random edits are merged as git merge-file merges them" {
    python3 -B "$SOURCE/tests/tools/merge_trials.py" "${SBX_SEED:-1}" "$([[ ${SBX_FULL:-} ]] && echo 2000 || echo 40)"
}

@test "edits that touch, binary and guarded files, and an edit during the step stay conflicts" {
    seq 30 | tee touching binary .envrc during plain >/dev/null
    printf '\0' >>binary
    during_step 'sed -i s/^5$/box/ * .envrc' 'sed -i s/^20$/host/ during'
    sed -i 's/^20$/host/' binary .envrc plain
    sed -i 's/^6$/host/' touching
    same "$(listed .conflict) / $(listed .merged)" ".envrc binary during touching / plain"
    run -1 sbx box apply --guarded
    same "$(edits plain)" host
    sbx box apply --force --guarded
    same "$(edits -ah .envrc binary during touching plain)" "box box box box box host"
}

@test "a live box and its fork merge again and again, and see each result" {
    seq 30 >file
    stage 'sed -i s/^2$/a/ file; sleep 60 >/dev/null 2>&1 &' 3>&-
    sbx box fork default other
    sed -i 's/^10$/b/' file
    sbx box apply
    same "$(stage 'grep "[a-z]" file; sed -i s/^18$/c/ file' | xargs)" "a b"
    sed -i 's/^26$/d/' file
    sbx box apply
    sbx box apply other
    same "$(edits file) / $(listed)" "a b c d / "
    same "$(stage 'cat file')" "$(cat file)"
}

@test "a merge or a pick that is killed at any rename loses no edit and repeats none" {
    [[ ${SBX_FULL:-} ]] || skip "it stages a box for each point"
    local point=0 flag
    for flag in -q -p; do
        for ((point = 1; ; point++)); do
            seq 30 | tee one two >/dev/null
            stage 'sed -i -e "2a a" -e "26a c" one two'
            sed -i '14a b' one
            run strace -o /dev/null -e inject=renameat,renameat2,rename,syncfs:signal=KILL:when=$point \
                sbx box apply "$flag" <<<$'y\nn\nn\ny'
            ((status == 0 || status == 137))
            sbx box apply
            same "$(edits -h one two) / $(listed)" "a b c a c / "
            ((status)) || break
        done
        ((point > 3))
    done
}

@test "-p applies the picked hunks, and the rest stays staged, beside the host's edits too" {
    seq 40 >file
    stage 'sed -i -e s/^2$/a/ -e s/^5$/b/ -e s/^30$/c/ file; chmod +x file'
    sed -i 's/^18$/host/' file
    run -0 picks "n what s n y n"
    has "$output" $'@@ -3,6 +3,6 @@\n 3\n 4\n-5\n+b\n 6'
    has "$output" "s - split"
    same "$(edits file) $(stat -c %a file)" "b host 644"
    same "$(sbx box diff | grep '^+[a-z]\|^new mode' | xargs)" "new mode 100755 +a +c"
    picks "y n q"
    same "$(edits file) $(stat -c %a file)" "b host 755"
    picks "n a"
    sed -i 's/^38$/later/' file
    sbx box apply
    same "$(edits file) / $(listed)" "a b host c later / "
}

@test "-p asks once for a whole file, an ignored folder and git's files, and offers no guarded one" {
    git_setup
    mkdir gone half
    touch {gone,half}/{a,b}
    echo dist >.gitignore
    stage 'git commit -q --allow-empty -m second; rm -r gone half; mkdir dist new
        touch dist/{a,b} new/{a,b}; printf "\033[2J\n" >file; echo evil >.envrc'
    run -1 picks "y n y y n y n y n"
    has "$output" "held back .envrc"
    has "$output" '+\x1b[2J'
    same "$(echo * ./*/*) $(git log -1 --format=%s)" "dist file half new ./dist/a ./dist/b ./half/a ./new/b first"
    run -0 picks "y n n n y" --guarded
    same "$(cat .envrc) $(git log -1 --format=%s) / $(listed)" "evil second / file half/a new/a"
}

@test "steps run while -p asks, and what they change meanwhile is not applied" {
    stage 'echo shown | tee one two'
    mkfifo "$SCRATCH/answers"
    sbx box apply -p <"$SCRATCH/answers" >"$SCRATCH/asked" 2>&1 3>&- &
    {
        eventually grep -q Apply "$SCRATCH/asked"
        stage 'echo unseen >one'
        printf 'y\ny\n' >&4
    } 4>"$SCRATCH/answers"
    wait $! || (($? == 1))
    has "$(cat "$SCRATCH/asked")" "one changed while you were picking"
    same "$(echo *) / $(listed)" "two / one"
}

@test "what the host's git ignores is folded, but not what is tracked, guarded or newly ignored" {
    git_setup
    mkdir dist
    printf '%s\n' dist/ '*.o' .envrc >.gitignore
    touch dist/{old,tracked}
    git add -f dist/tracked
    stage 'mkdir -p dist/deep secret; rm dist/old; echo secret >>.gitignore
        echo new | tee dist/{a,deep/b,tracked} {a,b}.o secret/{a,b} .envrc' >/dev/null
    run -0 sbx box diff --stat
    same "$output" "added   .envrc | +1 -0, guarded
changed .gitignore | +1 -0
ignored ./ | 2 added: a.o, b.o
ignored dist/ | 2 added, 1 deleted
changed dist/tracked | +1 -0
added   secret/a | +1 -0
added   secret/b | +1 -0
10 paths, +5 -0"
    has "$(on_terminal 'PAGER= sbx box diff')" "# ignored dist/ | 2 added"
    for whole in "" --json "--stat --all" "--stat -- dist"; do
        # shellcheck disable=SC2086
        has "$(sbx box diff $whole)" dist/deep/b
    done
    has "$(sbx box diff --stat -- .)" "added   a.o"
}

@test "ignore files are read as git reads them" {
    git_setup
    mkdir -p sub ~/.config/git
    echo 'global*' >~/.config/git/ignore
    printf '%s\n' 'local*' '!global2' >.git/info/exclude
    printf '\xef\xbb\xbf' >.gitignore
    printf '%s\r\n' '/top' '#note' '\#hash' 'only/' '*.l[o]g  ' '!keep.log' 'a/**/z' 'all/**' '!all/one' \
        '**/any' 'space\ ' 'sub/*.c' >>.gitignore
    printf '%s\n' '!x.log' '/near' >sub/.gitignore
    stage 'for folder in . sub sub/a a a/b/c all only/x; do mkdir -p $folder; (cd $folder
        touch top "#note" "#hash" {x,keep}.log z one any "space " space m.c near global{1,2} local1); done; touch sub/only'
    sbx box diff --json | jq -r '.changes[].path' | sort >"$SCRATCH/all"
    git check-ignore --stdin <"$SCRATCH/all" | sort >"$SCRATCH/ignored"
    same "$(sbx box diff --stat | sed -n 's/^added   \(.*\) | .*/\1/p' | sort)" \
        "$(comm -23 "$SCRATCH/all" "$SCRATCH/ignored")"
}

@test "a terminal gets the diff through PAGER, in colour and escaped, and the pager may leave early" {
    stage 'printf "\033[2J\n" >file; seq 50000 >long'
    run -0 on_terminal "PAGER='head -6 | sed s/^/paged:/' sbx box diff"
    has "$output" $'paged:\e[32m+\\x1b[2J'
    lacks "$output" sbx:
    lacks "$(on_terminal "NO_COLOR=1 PAGER='head -6' sbx box diff")" $'\e'
    lacks "$(PAGER='echo paged' sbx box diff --stat)" paged
    run -125 on_terminal "PAGER=no-such-pager sbx box diff"
    has "$output" "correct PAGER"
}
