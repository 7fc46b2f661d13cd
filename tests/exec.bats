#!/usr/bin/env bats
# `exec`: the only programs that a step may start.

load lib/common

setup() {
    common_setup
    (($(landlock_version) >= 2)) || skip "needs Landlock"
}

@test "a step starts the programs listed, and no other" {
    run -126 sbx --exec /bin/sh --exec /usr/bin/id sh -c 'id -u; uname'
    has "$output" "$(id -u)"
    has "$output" "uname: Permission denied"
    run -0 sbx --exec /bin/sh --exec /usr/bin/uname sh -c uname
    same "$output" Linux
}

@test "a refused first command gives 126 and the flag" {
    run -126 sbx --exec /usr/bin/id uname
    has "$output" "(add --exec /usr/bin/uname)"
    run -127 sbx --exec /usr/bin/id no-such-program
}

@test "a folder covers what is beneath it, and a copy elsewhere does not run" {
    run -126 sbx --exec /usr/bin sh -c 'uname; cp /usr/bin/id .; ./id'
    has "$output" Linux
    has "$output" "./id: Permission denied"
    run -0 sbx --exec /usr/bin --exec . ./id
}

@test "listing a script is enough, also through env" {
    printf '#!/bin/sh\necho direct\n' >direct
    printf '#!/usr/bin/env bash\necho found\n' >through-env
    chmod +x direct through-env
    same "$(sbx --exec direct ./direct)" direct
    same "$(sbx --exec through-env ./through-env)" found
    run -126 sbx --exec . ./direct
    has "$output" "its interpreter or loader is not"
    has "$output" "--exec $(realpath /bin/sh)"
}

@test "renames across folders still work" {
    mkdir a b
    touch a/file
    sbx --exec /usr/bin/python3 /usr/bin/python3 -c 'import os; os.rename("a/file", "b/file")'
    [[ -e b/file ]]
}

@test "a missing path is an error, and one that is skipped allows nothing" {
    run -125 sbx --exec /usr/bin/no-such id
    has "$output" "exec = /usr/bin/no-such"
    run -126 sbx --exec '?/usr/bin/no-such' id
    run -0 sbx --exec '?/usr/bin/no-such' --exec /usr/bin/id id
}

@test "exec is refused with nested" {
    run -125 sbx --nested --exec /usr/bin/id id
    has "$output" "exec cannot go with nested"
}

@test "exec is refused without Landlock" {
    not_under_landlock "there no step runs without it"
    local without=(strace -fo /dev/null -e inject=landlock_create_ruleset:error=ENOSYS)
    run -0 "${without[@]}" sbx id
    run -125 "${without[@]}" sbx --exec /usr/bin/id id
    has "$output" "exec needs Landlock"
}

@test "lists add up, and a reset keeps them" {
    mkdir -p ~/.config/sbx
    printf '[process]\nexec = /usr/bin/id\n' >>~/.config/sbx/config.ini
    run -126 sbx --reset uname
    run -0 sbx --reset id
    run -0 sbx --exec /usr/bin/uname uname
    has "$(sbx policy show)" "exec = /usr/bin/id"
}

@test "a project inside another cannot add to its list" {
    git init -q . && git init -q inner
    printf '[process]\nexec = /usr/bin/id\n' >.sbx.ini
    sbx policy trust </dev/null
    cd inner
    printf '[process]\nexec = /usr/bin\n' >.sbx.ini
    sbx policy trust </dev/null
    run -0 sbx id
    run -126 sbx uname
    has "$output" "enclosing project"
}

@test "a live box holds every step to its list, which a step can only narrow" {
    sbx -b one --exec /usr/bin sh -c 'sleep 20 >/dev/null 2>&1 &'
    cp /usr/bin/id .
    run -126 sbx -b one ./id
    has "$output" "stop the box"
    run -125 sbx -b one --exec id ./id
    has "$output" "is live without \`exec = $WORK/id\`"
    run -126 sbx -b one --exec /usr/bin/id uname
    run -0 sbx -b one uname
    sbx box stop one
    run -0 sbx -b one ./id
}

@test "as the manual warns, the loader and a memfd run what is not listed" {
    local loader
    loader=$(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*' | tail -1)
    same "$(sbx --exec /bin/sh "$loader" /usr/bin/uname)" Linux
    run -0 sbx --exec /usr/bin/python3 /usr/bin/python3 -c '
import os
copy = os.memfd_create("copy")
os.write(copy, open("/usr/bin/uname", "rb").read())
os.execve(copy, ["uname"], {})'
    same "$output" Linux
}
