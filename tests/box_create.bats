#!/usr/bin/env bats
# sbx box create: what a box records, and what later steps and verbs take from it.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/accounts

configure() {
    mkdir -p ~/.config/sbx
    printf '%s\n' "$@" >>~/.config/sbx/config.ini
}

# rules OPTION...: the policy without its origins. A created box also names its back end.
rules() {
    sbx policy show --json "$@" | jq -c '.rules[] | del(.origin)'
}

record_of() {
    echo ~/.local/state/sbx/boxes/1/*/"$1"/profile
}

@test "later steps and cp get the flags and profiles of create, from any folder of the workspace" {
    git init -q
    mkdir sub "$OUTSIDE/data"
    echo rows >"$OUTSIDE/data/file"
    printf '[env]\nset = FROM=profile\n' >sub/own.ini
    (cd sub && sbx box create web -p ./own.ini --cwd . -r ../../../outside/data -e 'GREETING=a "b" $c #d')
    rm sub/own.ini
    same "$(sbx -b web -c "cat $OUTSIDE/data/file; echo \$FROM \"\$GREETING\"")" $'rows\nprofile a "b" $c #d'
    same "$(sbx -b web pwd)" "$WORK/sub"
    sbx box cp "web:$OUTSIDE/data/file" copy
    same "$(<copy)" rows
    run -1 sbx -b plain cat "$OUTSIDE/data/file"
    has "$(sbx policy why -b web "$OUTSIDE/data/file")" "box web: --read"
    run -1 sbx policy why read "$OUTSIDE/data/file"
}

@test "a created box has the policy that its options give a step" {
    not_under_landlock "a bind takes a mount"
    mkdir -p 'a b' node_modules/x
    echo key | tee a.pem b.pem >node_modules/x/c.pem
    echo long-enough >token
    printf '%s\n' '[files]' 'read = a b' 'hide = *.pem' 'read = ?$UNSET/x' 'guard = "x#y"' \
        '[env]' 'set = A=1 B="2, 3"' '[secret KEY]' 'from = file token' 'host = a.example, b.example' >own.ini
    local options=(-p java -p ./own.ini --unhide b.pem -a 'x.example,*.y.example:8443' -m 50% -t 1h
        --request 'GET https://r.example/a/*' --audit log.jsonl --bind 'a b->/tmp/b' --rootfs none)
    sbx box create web "${options[@]}"
    same "$(rules -b web)" "$(rules "${options[@]}")"
    same "$(sbx -b web cat b.pem node_modules/x/c.pem)" $'key\nkey'
    run -1 sbx -b web cat a.pem
}

@test "a step's own flags are for that step, and its --reset drops what was recorded" {
    touch "$OUTSIDE/file"
    sbx box create web -e A=box -e B=box -r "$OUTSIDE"
    same "$(sbx -b web -e A=step -c 'echo $A $B')" "step box"
    same "$(sbx -b web -c "echo \$A \$B; ls $OUTSIDE")" $'box box\nfile'
    run -2 --separate-stderr sbx -b web --reset -c "echo -\$A; ls $OUTSIDE/file"
    same "$output" -
}

@test "the record overrides config.ini as it was, and yields to what that restricts later" {
    echo key | tee old.key >new.key
    configure '[limits]' 'time = 1m' '[files]' 'hide = old.*'
    sbx box create web -t 1h --unhide old.key --unhide new.key -a a.example --allow-syscall keyctl
    same "$(sbx -b web cat old.key new.key)" $'key\nkey'
    has "$(sbx policy show -b web)" "time = 1h"
    sbx policy why -b web a.example
    configure 'hide = new.*' '[limits]' 'time = 2m' '[network]' 'deny = a.example' 'allow = b.example'
    run -1 sbx -b web cat new.key
    same "$(sbx -b web cat old.key)" key
    has "$(sbx policy show -b web)" "time = 2m"
    has "$(sbx policy show -b web -t 3m)" "time = 3m"
    run -1 sbx policy why -b web a.example
    sbx policy why -b web b.example
}

@test "a variable that config.ini drops later is withheld, though the record names it" {
    export OLD=old NEW=new
    configure '[env]' 'drop = OLD'
    sbx box create web -e OLD -e NEW
    same "$(sbx -b web -c 'echo $OLD $NEW')" "old new"
    configure 'drop = NE*'
    same "$(sbx -b web -c 'echo $OLD $NEW')" old
    same "$(sbx -b web -e NEW -c 'echo $OLD $NEW')" "old new"
}

@test "no secret's value is stored" {
    printf '[env]\nset = COPY=$OTHER\n' >own.ini
    TOKEN=first-value-123 OTHER=first-value-456 sbx box create web --secret TOKEN@a.example -p ./own.ini -e OTHER
    run -1 grep -r first-value ~/.local/state/sbx/boxes
    run -0 env TOKEN=second-value-123 OTHER=later sbx -b web -c 'echo $COPY $OTHER $TOKEN'
    has "$output" "later later "
    lacks "$output" second-value
    run -125 sbx box create proxied --upstream http://me:password@127.0.0.1:1
    has "$output" "records no password"
}

@test "no step changes the record, even with a grant of the folder above it" {
    not_under_landlock "a new file beside the state folder is held there"
    sbx box create wide -w ~/.local/state
    cp "$(record_of wide)" before
    run ! sbx -b wide -c "touch $HOME/.local/state/written; echo 'allow = *' >>$(record_of wide)"
    [[ -e ~/.local/state/written ]]
    cmp before "$(record_of wide)"
}

@test "a name that is taken and options that cannot run are refused, and leave nothing" {
    same "$(sbx box create web --json -e A=first | jq -c .)" "{\"version\":1,\"name\":\"web\",\"workspace\":\"$WORK\"}"
    run -125 sbx box create web -e A=second
    has "$output" "there is a box web already"
    same "$(sbx -b web printenv A)" first
    local each
    for each in "-r $OUTSIDE/missing" "--secret MISSING@a.example" "-m 12" "-p missing" "--rootfs missing"; do
        # shellcheck disable=SC2086
        run -125 sbx box create bad $each
    done
    run -125 sbx box create bad -e $'A=two\nlines'
    run -125 sbx box create default
    same "$(ls ~/.local/state/sbx/boxes/1/*/)" web
    run -125 sbx policy show -b bad
}

@test "a record of a newer sbx is refused, and one without its box is not used" {
    sbx box create web -e A=recorded
    sed -i 's/^version = 1/version = 2/' "$(record_of web)"
    run -125 sbx -b web true
    has "$output" "a newer sbx wrote it"
    sed -i 's/^version = 2/version = 1/' "$(record_of web)"
    rm ~/.local/state/sbx/boxes/1/*/web/box.json
    run -1 sbx -b web printenv A
    run -1 sbx -b web printenv A
}

@test "a free port is announced by the step that has it, and not by create" {
    run -0 sbx box create web --publish 0:8000
    [[ $output != *published* ]]
    has "$(sbx -b web true 2>&1)" "published port 8000 at"
}

@test "a fork has the record of its box" {
    needs --stage
    sbx box create web --stage -e A=recorded
    sbx box fork web other
    sbx box rm web
    same "$(sbx -b other -c 'touch new; echo $A')" recorded
    [[ ! -e new ]]
    has "$(sbx box diff other --stat)" new
}

@test "a box with no workspace is used from any folder, and shares its name with no other" {
    touch file
    sbx -b taken true
    cd "$OUTSIDE"
    run -125 sbx box create taken --workspace-mode none
    has "$output" "already, in $WORK"
    same "$(sbx box create tool --workspace-mode none -e A=recorded --json | jq .workspace)" null
    sbx -b tool -c 'echo kept >/tmp/note'
    cd "$WORK"
    run -0 sbx -b tool -c "cat /tmp/note; echo \$A; ! test -e $WORK/file"
    same "$output" $'kept\nrecorded'
    sbx box cp tool:/tmp/note .
    same "$(<note)" kept
    same "$(sbx box ls --json | jq -c '[.boxes[] | [.name, .workspace]]')" "[[\"taken\",\"$WORK\"],[\"tool\",null]]"
    run -125 sbx box create tool
    run -125 sbx -b tool -C "$WORK" true
    has "$output" "box tool has no workspace"
    run -125 sbx -b tool --workspace-mode write true
    has "$output" "created with no workspace"
    sbx policy allow -b tool a.example
    sbx policy why -b tool a.example
    sbx box rm tool
    cd ~
    sbx box create tool
    run -125 sbx box create staged --stage
    cd /
    sbx box rm tool
}

@test "a box keeps the image that it was created with, or none, whatever its name or config.ini say later" {
    not_under_landlock "an image takes a mount"
    accounts_tree "$OUTSIDE/tree"
    accounts_image layout "$OUTSIDE/tree" '{"Env": ["WHICH=first"]}'
    sbx box create plain
    configure '[process]' "image = $WORK/layout"
    sbx box create task --user agent --cwd /testbed
    accounts_image layout "$OUTSIDE/tree" '{"Env": ["WHICH=second"]}'
    same "$(sbx -c 'echo $WHICH')" second
    same "$(sbx -b task -c 'echo $WHICH $(id -un) $PWD')" "first agent /testbed"
    same "$(sbx -b plain -c 'echo -$WHICH')" -
    run -125 sbx box create bad --user nobody-at-all
    run -125 sbx box create bad --cwd /missing
    lacks "$(sbx box ls)" bad
}

@test "a box with no workspace is refused a grant that the workspace's rules would have covered" {
    mkdir data app
    echo rows >data/file
    sbx box create reads --no-workspace -r data --hide 'data/*.key'
    same "$(cd / && sbx -b reads cat "$WORK/data/file")" rows
    run -125 sbx box create bare --no-workspace -w .
    has "$output" "without the rule at default:"
    echo API_KEY=sk_live_4F9d2c7e1b8a6035aa >.env
    run -125 sbx box create bare --no-workspace -r .
    has "$output" "without the mask on $WORK/.env"
    echo key >data/a.pem
    same "$(sbx -b reads cat "$WORK/data/a.pem")" key
    git init -q
    run -125 sbx -b reads -w . true
    has "$output" "its guards and masks would not hold"
    sbx -b reads -w app true
    configure '[files]' 'hide = *.pem'
    run -1 sbx -b reads cat "$WORK/data/a.pem"
    configure 'hide = data/file'
    run -125 sbx box create bare --no-workspace -r data
    has "$output" "config.ini:"
    sbx box create bare --no-workspace -r . -C .
    lacks "$(sbx -b bare cat "$WORK/.env")" 4F9d2c7e1b8a6035aa
}
