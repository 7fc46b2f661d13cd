# `sbx policy why` and $SBX_POLICY, each held against what a real step then gets.
# shellcheck disable=SC2016,SC2088

load lib/common
load lib/network

setup_file() { world_start; }
teardown_file() { world_stop; }

# agrees PATH READ WRITE [OPTION...]: `why` gives these answers, and so does a step.
agrees() {
    local path=$1 expected="$2 $3" can_read=false can_write=false mark=$RANDOM$RANDOM
    shift 3
    same "$path $(sbx policy why --json "$@" "$path" | jq -r '[.answers[].allowed] | join(" ")')" \
        "$path $expected"
    sbx "$@" grep -qs host "$path" && can_read=true
    sbx "$@" sh -c 'echo "$1" >>"$0"' "$path" "$mark" 2>/dev/null || true
    grep -qs "$mark" "$path" && can_write=true
    same "$path $can_read $can_write" "$path $expected"
}

# cured KIND PATH [OPTION...]: it is denied, and the flag that `why` names lets a step do it.
cured() {
    local kind=$1 path=$2 fix
    shift 2
    run -1 sbx policy why --json "$@" "$kind" "$path"
    eval "fix=($(jq -r '.answers[0].fix' <<<"$output"))"
    sbx policy why "$@" "${fix[@]}" "$kind" "$path"
    if [[ $kind == read ]]; then
        sbx "$@" "${fix[@]}" grep -q host "$path"
    else
        sbx "$@" "${fix[@]}" sh -c 'echo cured >>"$0"' "$path"
        grep -q cured "$path"
    fi
}

plant() {
    local path
    for path; do
        mkdir -p "$(dirname "$path")"
        echo host >"$path"
    done
}

@test "why agrees with a step about each kind of path" {
    plant file .env .envrc "$OUTSIDE/data/file" ~/notes
    ln -s "$OUTSIDE/data/file" outward
    ln -s "$WORK/file" ~/inward
    agrees file true true
    agrees ./file true false --workspace-mode read
    agrees "$WORK/file" false false --workspace-mode none
    agrees .env false false --hide '.env*'
    under_landlock || agrees .envrc true false # checked writes hold it
    agrees ~/notes false false
    agrees "$OUTSIDE/data/file" false false
    agrees "$OUTSIDE/data/file" true false -r "$OUTSIDE/data"
    agrees "$OUTSIDE/data/file" true true -r "$OUTSIDE" -w "$OUTSIDE/data"
    agrees outward false false
    agrees outward true false -r "$OUTSIDE"
    agrees ~/inward false false
}

@test "the flag that why names does allow it" {
    plant file .env .vscode/settings.json "$OUTSIDE/it's here/file"
    cured read "$OUTSIDE/it's here/file"
    cured write "$OUTSIDE/it's here/new"
    cured read .env --hide .env
    if ! under_landlock; then # checked writes hold these, and do not refuse them
        cured write .vscode/settings.json
        cured write .mcp.json
    fi
    cured write new.lock --guard '*.lock'
    cured write file --workspace-mode read
}

@test "why names the file and line, and its exit code follows the question" {
    plant "$OUTSIDE/file" secret
    printf '[files]\nread = %s\nhide = secret\n' "$OUTSIDE" >"$SCRATCH/p.ini"
    run -0 sbx policy why -p "$SCRATCH/p.ini" "$OUTSIDE/file"
    same "$output" "allowed read $OUTSIDE/file
  by $SCRATCH/p.ini:2
denied write $OUTSIDE/file: it is read-only
  by $SCRATCH/p.ini:2
  add --write $OUTSIDE/file"
    run -1 sbx policy why -p "$SCRATCH/p.ini" write "$OUTSIDE/file"
    run -1 sbx policy why secret -p "$SCRATCH/p.ini" --json
    same "$(jq -c '[.version, .allowed, .answers[0].file, .answers[0].line]' <<<"$output")" \
        "[1,false,\"$SCRATCH/p.ini\",3]"
}

@test "why warns of a credential store, and offers no flag where none would do" {
    plant ~/.ssh/id_ed25519 ~/.local/state/sbx/file
    run -1 sbx policy why '~/.ssh/id_ed25519'
    has "$output" "add --read $HOME/.ssh/id_ed25519"$'\n  WARNING'
    run -1 sbx policy why -r ~/.local ~/.local/state/sbx/file
    lacks "$output" "add --"
    echo '[files]' >p.ini
    run -1 sbx policy why -p p.ini write p.ini
    lacks "$output" "add --"
}

@test "why says where a write does not reach the host" {
    needs --stage
    plant "$OUTSIDE/file"
    has "$(sbx policy why "/tmp/new$$")" "it is private"
    has "$(sbx policy why --scratch "$OUTSIDE" "$OUTSIDE/file")" "writes vanish"
    has "$(sbx policy why --stage ./file)" staged
    has "$(sbx policy why --bind "$OUTSIDE -> /data" /data/file)" "it is $OUTSIDE/file"
}

@test "why agrees with a step about hosts" {
    local flags target expected
    while read -r expected target flags; do
        read -ra flags <<<"$flags"
        run "-$expected" on_host sbx policy why "${flags[@]}" "$target"
        run on_host sbx "${flags[@]}" curl -sfm 5 --noproxy '' "http://$target/" </dev/null
        same "$target $((status != 0))" "$target $expected"
    done <<END
1 example.test:80
0 example.test:80 -a example.test
1 example.test:80 -a example.test:443
1 example.test:80 -a *.example.test
1 example.test:80 -a * --deny example.test
0 198.51.100.80:80 -a *
1 198.51.100.1:8080 -a *:*
0 198.51.100.1:8080 -a 198.51.100.1:8080
END
}

@test "why names a host's rule or its cure, with no network at all" {
    printf '[network]\nallow = *.example.test\ndeny = bad.example.test\n' >p.ini
    run -0 unshare -cn sbx policy why -p p.ini https://www.example.test/page
    has "$output" "allowed network www.example.test:443"
    has "$output" "by $WORK/p.ini:2"
    run -1 unshare -cn sbx policy why -p p.ini bad.example.test
    has "$output" "by $WORK/p.ini:3"
    lacks "$output" "add --"
    run -1 unshare -cn sbx policy why db.test:5432
    has "$output" "add --allow db.test:5432"
    lacks "$output" asked
    run -1 unshare -cn sbx policy why --ask db.test:5432
    has "$output" "you would be asked"
    run -1 unshare -cn sbx policy why --ask -p p.ini bad.example.test
    lacks "$output" asked
}

@test "why refuses what is no single target" {
    ln -s loop loop
    run -125 sbx policy why
    run -125 sbx policy why ''
    run -125 sbx policy why one two
    run -125 sbx policy why '*.example.test'
    run -125 sbx policy why example.test:99999
    run -125 sbx policy why loop
    has "$output" "too many links"
}

# summary FILTER [OPTION...]
summary() {
    sbx "${@:2}" sh -c 'cat "$SBX_POLICY"' | jq -c "$1"
}

@test "SBX_POLICY says what the step may do" {
    local odd=$OUTSIDE/$'a "b"\n\\é'
    plant .env "$odd/file"
    same "$(summary '[.version, .workspace, .workspace_access, .box, .allow]')" \
        "[1,\"$WORK\",\"write\",null,[]]"
    same "$(summary '[.allow, .deny, .limits.time, .limits.lifetime]' -a a.test:22 --deny b.test -t 1m)" \
        '[["a.test:22"],["b.test"],{"text":"1m","amount":60000},null]'
    same "$(ODD=$odd summary '.paths | [.[env.ODD], .["/usr"], .[env.HOME], .[env.PWD + "/.env"]]' \
        -w "$odd" --hide .env)" '["write","read","private","hidden"]'
    has "$(summary .held)" "$WORK/.mcp.json"
    same "$(summary .ask) $(summary .ask --ask) $(summary .ask -b b --ask)" "false true true"
    has "$(summary .more)" --allow
    same "$(summary .workspace --workspace-mode none)" null
    same "$(summary '.paths["/"]' -r /)" '"read"'
}

@test "SBX_POLICY is read-only, and holds no secret" {
    for box in "" --box=b; do
        run -0 sbx $box -e TOKEN=sesame --upstream http://user:sesame@proxy.test:1 -c '
            ! chmod +w "$SBX_POLICY" && ! echo >>"$SBX_POLICY" && ! rm -f "$SBX_POLICY" &&
            ! touch "$SBX_POLICY.new" && cat "$SBX_POLICY"'
        has "$output" '"version": 1'
        lacks "$output" sesame
    done
}

@test "in a box, SBX_POLICY has the box's paths, the step's limits and the rules in force" {
    needs --stage
    local filter='[.box, .workspace_access, .paths[env.OUTSIDE], .allow, .limits.time.text]'
    export OUTSIDE
    sbx -b b --stage -r "$OUTSIDE" -a one.test -t 5m -c 'echo "$SBX_POLICY" >/tmp/first; sleep 20 &'
    same "$(summary "$filter" -b b)" '["b","staged","read",["one.test"],null]'
    same "$(summary "$filter" -b b -a two.test -t 1m)" '["b","staged","read",["two.test"],"1m"]'
    same "$(sbx -b b -c 'cat "$(</tmp/first)"' | jq -c "$filter")" \
        '["b","staged","read",["two.test"],"5m"]'
    # Those of the steps that have ended are gone.
    same "$(sbx -b b -c 'ls "${SBX_POLICY%/*}"/*.json | wc -l')" 2
}

@test "why tells of a tripwire, and SBX_POLICY does not" {
    local wires=(--tripwire ~/.aws/credentials --tripwire linked/token)
    plant keys/token
    ln -s keys linked
    run -1 sbx policy why "${wires[@]}" keys/token
    has "$output" "it is a tripwire"
    same "$(summary . "${wires[@]}")" "$(summary .)"
    lacks "$(summary . -b b "${wires[@]}")" token
}
