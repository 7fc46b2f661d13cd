#!/usr/bin/env bats
# Profiles: stacking, includes, reset, limits, and the verbs that show and check them.
# shellcheck disable=SC2016,SC2088,SC2154  # $ and ~ are for sbx to expand; bats sets stderr.

load lib/common

# profile FILE LINE...
profile() {
    mkdir -p "$(dirname "$1")"
    printf '%s\n' "${@:2}" >"$1"
}

# rules OPTION...: the rules beyond the default, as "key=value key=value".
rules() {
    sbx policy show --json "$@" |
        jq -r '[.rules[] | select(.origin | startswith("default:") | not) | "\(.key)=\(.value)"]
               | join(" ")'
}

@test "a profile's grants and restrictions reach the command" {
    echo data >"$OUTSIDE/data"
    echo secret >.env
    profile p.ini '[files]' "read = $OUTSIDE" 'hide = .env*' '[env]' 'set = A=1'
    local script='cat "$0/data" .env 2>/dev/null; echo "${A-0}"'
    same "$(sbx -c "$script" "$OUTSIDE")" $'secret\n0'
    same "$(sbx -p p.ini -c "$script" "$OUTSIDE")" $'data\n1'
}

@test "a hide that is written as a list with spaces, or as in .gitignore, is refused with the cure" {
    mkdir config '.old keys'
    echo secret | tee .env config/key '.old keys/a.pem' >'Shot 1.png'
    for typed in '.env *.pem' '.env key' '*.pem *.key' 'config/key .env' 'config ~/.ssh' 'key **/*.pem' \
        'config keys' 'keys config/key'; do
        profile p.ini '[files]' "hide = $typed"
        run -125 sbx -p p.ini true
        has "$output" "p.ini:2: there is no '$typed': give one path a line"
    done
    run -125 sbx --mask '.env .env.local' true
    has "$output" "repeat the flag"
    for typed in /config/key '/config/k*' '/*.png' /Config/key; do
        profile p.ini '[files]' "hide = $typed"
        run -125 sbx -p p.ini true
        has "$output" "p.ini:2: "
        has "$output" "a leading / is the machine's root"
    done

    profile p.ini '[files]' 'hide = config/key' 'hide = .old keys/*.pem' 'hide = Shot *.png' \
        'hide = ".no such"' 'hide = ?/.env' 'hide = /no/such' 'hide = My Notes/.env'
    local script='cat .env config/key .old*/a.pem Shot* 2>/dev/null | wc -l'
    same "$(sbx -c "$script") $(sbx -p p.ini -c "$script" 2>&1)" "4 1"
}

@test "a hide or mask that misses by its folder, letter case or Unicode form is refused" {
    mkdir -p Config
    echo secret | tee Config/key Secret.txt >$'cafe\u0301'
    for typed in key secret.txt config/key 'config/*' 'Config\key' $'caf\u00e9' $'CAF\u00c9'; do
        for flag in --hide --mask; do
            run -125 sbx "$flag" "$typed" true
            has "$output" "does not cover $WORK/"
        done
        sbx --hide "?$typed" true
    done
    run -125 env -C Config sbx -C "$WORK" --hide Secret.txt true
    sbx --hide ./key --hide secret.txt --hide Secret.txt true
    run -1 sbx --hide Config/key --hide $'cafe\u0301' cat Config/key $'cafe\u0301'
    lacks "$output" secret
}

@test "a wildcard with no slash hides at any depth, in any case and form, but not in dependencies" {
    mkdir -p config node_modules/a
    echo secret | tee a.pem config/k.pem config/K.PEM >$'config/cafe\u0301.txt'
    echo public >node_modules/a/ca.pem
    local script='cat ~/project/{a.pem,config/*,node_modules/a/*} 2>/dev/null | xargs'
    same "$(sbx -c "$script")" 'secret secret secret secret public'
    same "$(sbx --hide '*.pem' --hide $'caf\u00e9.*' -c "$script")" public
    same "$(env -C config sbx -C "$WORK" --hide '*.pem' --hide '*.txt' -c "$script")" public
    same "$(sbx --hide './*.pem' -c "$script")" 'secret secret secret public'
    same "$(sbx --hide '**/*.pem' -c "$script")" secret
}

@test "a grant of FOLDER/** is one of the folder, and any other wildcard is refused with the cure" {
    mkdir ~/.cache
    for mark in '' '?'; do
        profile p.ini '[files]' "write = $mark~/.cache/**"
        sbx -p p.ini touch ~/.cache/made
        rm ~/.cache/made
        for key in 'write = ' 'read = ' 'cache = ' 'scratch = '; do
            profile p.ini '[files]' "$key$mark~/.cache/*.db"
            run -125 sbx -p p.ini true
            has "$output" 'takes no wildcard. Name each path, or the folder ~/.cache/'
        done
    done
}

@test "lists add up and the later single value wins: config, project, -p, flags" {
    profile ~/.config/sbx/config.ini '[limits]' 'time = 1' '[network]' 'allow = a.test'
    same "$(rules)" "time=1s allow=a.test"
    profile .sbx.ini '[limits]' 'time = 2' '[network]' 'allow = b.test'
    sbx policy trust </dev/null
    same "$(rules)" "time=2s allow=a.test allow=b.test"
    profile p.ini '[limits]' 'time = 3'
    profile q.ini '[limits]' 'time = none'
    has "$(rules -p q.ini -p p.ini)" "time=3s"
    has "$(rules -p p.ini -p q.ini)" "time=none"
    same "$(rules -t 4 -a c.test -p p.ini)" "time=4s allow=a.test allow=b.test allow=c.test"
}

@test "relative paths start at the workspace in a profile, and at the current folder in a flag" {
    mkdir sub
    profile "$OUTSIDE/p.ini" '[files]' 'hide = a'
    cd sub
    same "$(rules -C .. -p "$OUTSIDE/p.ini" --hide b --hide '~/c')" \
        "hide=$WORK/a hide=$WORK/sub/b hide=$HOME/c"
}

@test "a name with brackets or a comma is hidden as it is written" {
    echo secret | tee '[id].js' >'a, b'
    profile p.ini '[files]' 'hide = [id].js' 'hide = a, b'
    same "$(sbx cat '[id].js' 'a, b')" $'secret\nsecret'
    run sbx -p p.ini -c 'echo ran; cat "[id].js" "a, b"'
    has "$output" ran
    lacks "$output" secret
}

@test "names are looked up in the configuration folder and never in the current one" {
    export XDG_CONFIG_HOME=$OUTSIDE
    profile "$OUTSIDE/sbx/profiles/web.ini" '[network]' 'allow = a.test'
    profile web '[network]' 'allow = *'
    same "$(rules -p web -p default)" allow=a.test
    run -0 sbx policy list
    has "$output" "$OUTSIDE/sbx/profiles/web.ini"
    [[ $output =~ default\ +\(built\ in\) ]]
    run -125 sbx -p wbe true
    has "$output" "did you mean web?"
}

@test "includes are relative to their file, and a diamond is no cycle" {
    profile team/all.ini 'include = a.ini, "sub dir/b.ini"'
    profile team/a.ini 'include = base.ini'
    profile 'team/sub dir/b.ini' 'include = ../base.ini' '[limits]' 'time = 2'
    profile team/base.ini '[limits]' 'time = 1' 'cpu = 1'
    same "$(rules -p team/all.ini)" "time=2s cpu=1s"
}

@test "a cycle or a missing include is refused at its line" {
    profile a.ini 'include = b.ini'
    profile b.ini '' 'include = link.ini'
    run -125 sbx -p a.ini true
    has "$output" "b.ini:2: cannot read the profile $WORK/link.ini"
    ln -s a.ini link.ini
    run -125 sbx -p a.ini true
    has "$output" "b.ini:2: an include cycle"
}

@test "includes nest 16 deep and no deeper, and cannot multiply without end" {
    for i in {0..16}; do
        echo "include = $((i + 1)).ini" >"$i.ini"
        echo "include = x$((i + 1)).ini x$((i + 1)).ini" >"x$i.ini"
    done
    touch 17.ini x17.ini
    sbx policy check 1.ini
    run -1 sbx policy check 0.ini
    has "$output" "16 levels"
    run -1 sbx policy check x1.ini
    has "$output" "1,000 includes"
}

@test "a profile may hold 10,000 rules and 1 MiB, and no more" {
    { echo '[network]' && seq -f 'allow = h%g.test' 10000; } >rules.ini
    sbx -p rules.ini true
    run -125 sbx -p rules.ini -a one.test true
    has "$output" "10,000 rules"
    head -c 1048576 /dev/zero | tr '\0' '#' >big.ini
    sbx -p big.ini true
    echo >>big.ini
    run -125 sbx -p big.ini true
    has "$output" "1 MiB"
}

@test "reset drops grants and keeps restrictions" {
    profile ~/.config/sbx/config.ini '[files]' 'workspace = read' "write = $OUTSIDE" 'hide = /h' \
        '[network]' 'allow = a.test' 'deny = d.test' '[limits]' 'time = 5' 'processes = none' \
        '[env]' 'pass = TOKEN' 'drop = X'
    local kept='workspace=read time=5s hide=/h deny=d.test'
    has "$(rules)" "write=$OUTSIDE"
    same "$(rules --reset)" "$kept drop=X"
    profile b.ini '[network]' 'allow = b.test'
    same "$(rules -a c.test -p b.ini --reset)" "$kept allow=b.test allow=c.test drop=X"
    profile own.ini 'include = b.ini' 'reset = Yes'
    same "$(rules -p own.ini)" "$kept allow=b.test drop=X"
    profile strict.ini 'reset = true'
    profile outer.ini 'include = b.ini strict.ini' '[network]' 'allow = c.test'
    same "$(rules -p outer.ini)" "$kept allow=c.test drop=X"
}

@test "a profile may be a pipe, but not a folder, a named pipe or a device" {
    same "$(rules -p <(sleep 0.05 && printf '[limits]\ntime=7'))" time=7s
    mkfifo fifo.ini
    for path in ./ fifo.ini /dev/zero; do
        run -125 timeout 10 sbx -p "$path" true
        has "$output" "file"
    done
}

@test "a config.ini that cannot be read stops the run" {
    mkdir -p ~/.config/sbx
    ln -s gone ~/.config/sbx/config.ini
    run -125 sbx true
    has "$output" "config.ini"
    touch ~/.config/sbx/gone
    sbx true
}

@test "check lists each error with its line, and tells invalid from unreadable" {
    profile p.ini '[files]' 'raed = /usr' '[limits]' 'time = soon'
    run -1 --separate-stderr sbx policy check p.ini
    has "$stderr" "p.ini:2: unknown key 'raed' (did you mean read?)"
    has "$stderr" "p.ini:4: 'soon' is not a time"
    profile p.ini '[files]' 'read = missing'
    run -1 sbx policy check p.ini
    has "$output" "p.ini:2"
    profile plain '[files]' 'read = ?missing'
    run -0 sbx policy check plain
    same "$output" ""
    run -125 sbx policy check absent.ini
}

@test "show gives each rule's origin and the mounts, as a profile that reads back the same" {
    mkdir "$OUTSIDE/a #b"
    profile p.ini '[network]' 'allow = A.Test.'
    sbx policy show -p p.ini -r "$OUTSIDE/a #b" -e 'V= "$x' >shown.ini
    grep -E "^allow = a.test +# $WORK/p.ini:2\$" shown.ini
    grep -E "^# +read +$OUTSIDE/a #b +# --read\$" shown.ini
    has "$(rules -p shown.ini)" "read=$OUTSIDE/a #b allow=a.test"
    has "$(rules -p shown.ini)" 'set=V= "$x'
}

@test "show --json is versioned and valid whatever bytes a path holds" {
    mkdir "$OUTSIDE/"$'\xff\n'
    sbx policy show --json -w "$OUTSIDE/"$'\xff\n' -t 1.5s >shown.json
    same "$(jq -r '"\(.version) \(.workspace)"' shown.json)" "1 $WORK"
    same "$(jq '.rules[] | select(.key == "time").amount' shown.json)" 1500
    same "$(jq -r '.mounts[] | select(.origin == "--write").kind' shown.json)" write
}
