#!/usr/bin/env bats
# The command line: options, verbs and usage errors.
# shellcheck disable=SC2016,SC2154  # Strings are for the step's shell; bats sets stderr.

load lib/common

# refused MESSAGE ARG...: sbx exits 125 with the message, prints nothing and runs nothing.
refused() {
    run -125 --separate-stderr sbx "${@:2}" </dev/null
    has "$stderr" "sbx: "
    has "$stderr" "$1"
    same "$output" ""
    [[ ! -e ran ]]
}

@test "options end at the first word that is no option" {
    printf 'x\nx\n' >f
    run -0 sbx -t 20 grep -c x f
    same "$output" 2
}

@test "arguments arrive byte for byte" {
    local arguments=('' ' a b ' '--help' '--' '$HOME' '*' $'\xff\n')
    cmp <(sbx printf '[%s]' "${arguments[@]}") <(printf '[%s]' "${arguments[@]}")
}

@test "a verb is a verb only as the first argument" {
    mkdir bin
    printf '#!/bin/sh\necho program\n' | tee bin/box >bin/run
    chmod +x bin/*
    PATH=$WORK/bin:$PATH
    same "$(sbx -- box)" program
    same "$(sbx -q box)" program
    same "$(sbx run run)" program
    refused 'usage: sbx box create|ls|' box
}

@test "setup needs an agent" {
    refused "usage: sbx setup" setup
}

@test "-c runs a string with bash, and further words are its arguments" {
    run -7 sbx -c '[[ $1 == b ]] && echo "$0"; exit 7' a b
    same "$output" a
    run -127 sbx -c '-x'
    has "$output" "command not found"
}

@test "with no command it is the user's shell on a terminal, and an error elsewhere" {
    printf '#!/bin/sh\necho "shell $SBX"\n' >shell
    chmod +x shell
    run -0 script -qec "env SHELL='$WORK/shell' sbx" /dev/null </dev/null
    has "$output" "shell 1"
    refused Usage
    refused Usage run -t 5 --
}

@test "a wrong option is refused with the nearest spelling" {
    refused "unknown option --alow (did you mean --allow?)" --alow example.com touch ran
    refused "did you mean --time?" --timeout=5 touch ran
    refused "did you mean --open-files?" --open_files 64 touch ran
    refused "did you mean --allow?" -allow touch ran
    refused "unknown option -Z" -qZ touch ran
    refused "unknown option --json" --json touch ran
}

@test "long options cannot be abbreviated" {
    refused "did you mean --no-project?" --no-proj touch ran
    refused "did you mean --processes?" -q --process=5 touch ran
    refused "unknown option --re" --re touch ran
    sbx --no-project -qt20 --open-files=64 touch ran
    [[ -e ran ]]
}

@test "a missing, empty or unwanted value is refused" {
    refused "--time needs a value" --time
    refused "-a needs a value" -qa
    refused "--hide needs a value" --hide -- touch ran
    refused "--hide needs a value" --hide --quiet touch ran
    refused "--reset takes no value" --reset=no touch ran
    refused "--write: the value is empty" -w '' touch ran
    refused "--workspace: the value is empty" -C '' touch ran
    refused "--time: 'soon' is not a time" -t soon touch ran
    refused "not a descriptor" --keep-fd x touch ran
    refused "descriptor 77 is not open" --keep-fd 77 touch ran
}

@test "--result is written for a usage error before or after it, and for a profile's error" {
    refused --bogus --result "$OUTSIDE/a" --bogus touch ran
    refused --bogus --bogus --result "$OUTSIDE/b" touch ran
    refused bogus --result "$OUTSIDE/c" -p bogus touch ran
    for file in a b c; do
        has "$(jq -r .error "$OUTSIDE/$file")" bogus
    done
}

@test "a flag's value is not unquoted or expanded again" {
    local value=' "a" $HOME #b, C=d\ '
    same "$(sbx -e "V=$value" printenv V)" "$value"
    echo secret >"$OUTSIDE/\"\$x\" #y"
    same "$(sbx -r "$OUTSIDE/\"\$x\" #y" cat "$OUTSIDE/\"\$x\" #y")" secret
}

@test "-e passes only the variables that it names" {
    run -0 env ONE=1 TWO=2 THREE=3 sbx -e ONE,TWO -c 'echo "$ONE$TWO$THREE"'
    same "$output" 12
}

@test "SBX_WORKSPACE stands in for -C, which beats it" {
    same "$(SBX_WORKSPACE=$OUTSIDE sbx pwd)" "$OUTSIDE"
    same "$(SBX_WORKSPACE=$OUTSIDE sbx -C "$WORK" pwd)" "$WORK"
    same "$(SBX_WORKSPACE='' sbx pwd)" "$WORK"
    same "$(cd / && sbx --workspace='~/project' pwd)" "$WORK"
}

@test "a stream that the caller closed is closed in the command" {
    sbx -c '[[ -e /proc/$$/fd/0 ]]' </dev/null
    sbx -c '[[ ! -e /proc/$$/fd/0 ]]' <&-
}

@test "help and the version go to stdout" {
    run -0 --separate-stderr sbx --version
    [[ $output =~ ^sbx\ [0-9]+\.[0-9]+\.[0-9]+$ ]]
    run -0 --separate-stderr sbx --help
    has "$output" "-a, --allow="
    same "$(sbx help)" "$output"
    has "$(sbx help policy)" "sbx policy trust"
    same "$(sbx policy --help)" "$(sbx help policy)"
    refused "did you mean policy?" help polcy
    run -125 bash -c 'sbx --help >/dev/full'
}

@test "the man page names every option in the help" {
    local page options
    page=$(sed 's/[\]//g' "$SOURCE/man/sbx.1")
    options=$({ sbx help && sbx help policy; } | grep -oE -- '--[a-z][a-z-]+' | sort -u)
    has "$options" --keep-fd
    for option in $options; do
        grep -qE -- "$option( |\$)" <<<"$page" || same "" "$option"
    done
}

@test "the policy verb refuses what it cannot use" {
    refused "usage: sbx policy show|check|list|trust" policy
    refused "did you mean show?" policy shwo
    refused "usage: sbx policy check FILE" policy check
    refused "does not take 'node'" policy show node
    refused "unknown option --allow" policy list --allow example.com
}
