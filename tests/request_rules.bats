#!/usr/bin/env bats
# Request rules and secrets as policy: reading, stacking, trust, show and why. Nothing is dialled.
# shellcheck disable=SC2016,SC2154  # profiles hold $; bats sets stderr.

load lib/common

configure() {
    mkdir -p "$HOME/.config/sbx"
    printf '%s\n' "$@" >"$HOME/.config/sbx/config.ini"
    ! under_landlock || printf '[process]\nisolation = landlock\n' >>"$HOME/.config/sbx/config.ini"
}

# invalid PART LINE...: a profile of these lines is refused, with this part in the message.
invalid() {
    printf '%s\n' "${@:2}" >p.ini
    run -1 sbx policy check p.ini
    has "$output" "$1"
    lacks "$output" hunter2
}

@test "why puts a URL to the request rules, and names the rule that would allow it" {
    run -0 sbx policy why -p github-readonly https://github.com/o/r/info/refs?service=git-upload-pack
    has "$output" "by github-readonly:"
    url=https://github.com/o/r/git-receive-pack
    run -1 sbx policy why -p github-readonly -a 'github.com:*' POST $url
    has "$output" "add --request 'POST $url'"
    run -0 sbx policy why -p github-readonly --request "POST $url" POST $url
    run -1 sbx policy why --request "POST $url" --deny github.com POST $url
    has "$output" "deny rule"
    run -0 sbx policy why -a 'github.com:*' github.com:22
    run -1 sbx policy why -a 'github.com:*' -p github-readonly github.com:22
    has "$output" "request rules"
}

@test "a reset does not free a host that is allowed again" {
    configure '[network]' 'request = GET https://a.test/mine/*'
    run -0 sbx policy why https://a.test/mine/x
    run -1 sbx policy why --reset https://a.test/mine/x
    run -0 sbx policy why --reset -a a.test https://a.test/mine/x
    run -1 sbx policy why --reset -a a.test https://a.test/theirs
}

@test "what show prints reads back as the same rules, and holds no value" {
    export TOKEN=hunter2
    cat >p.ini <<'END'
[network]
request = get head https://A.test:443/%40s%2f*?x=*
[Secret OTHER]
from = command sh -c 'echo "$TOKEN" | cat' "" a,b
host = a.test, *.b.test:8443
expires = 900
END
    rules() { sbx policy show --json "$@" | jq -c '.rules[] | select(.name or .key == "request") | [.name, .key, .value]'; }
    run -0 sbx policy show -p ./p.ini --secret TOKEN@c.test
    has "$output" 'request = GET,HEAD https://a.test/@s%2F*?x=*'
    has "$output" $'[secret TOKEN]\nfrom = env TOKEN'
    has "$output" 'expires = 15m'
    lacks "$output" hunter2
    echo "$output" >again.ini
    same "$(rules -p ./again.ini)" "$(rules -p ./p.ini --secret TOKEN@c.test)"
    same "$(rules -p ./again.ini | wc -l)" 7
}

@test "a mistake in a rule or a secret is refused with its cure" {
    invalid "put the methods" '[network]' 'request = https://a.test/*'
    invalid "not a method" '[network]' 'request = GTE https://a.test/*'
    invalid "must begin with https://" '[network]' 'request = GET a.test/*'
    invalid "add /*" '[network]' 'request = GET https://a.test'
    invalid "every host" '[network]' 'request = GET https://*/*'
    invalid "as /b" '[network]' 'request = GET https://a.test/a/../b'
    invalid "has a semicolon" '[network]' 'request = GET https://a.test/a;b'
    invalid "each rule by itself" '[network]' 'request = GET https://a.test/a https://a.test/b'
    invalid "user name" '[network]' 'request = GET https://me:hunter2@a.test/*'
    invalid "write [secret NAME]" '[secret]'
    invalid "p.ini:1: the secret T has no host" '[secret T]'
    invalid "to anyone" '[secret T]' 'host = *'
    invalid "never holds it" '[secret T]' 'from = hunter2'
    invalid "no shell" '[secret T]' 'from = command pass x | head'
    invalid "absolute path" '[secret T]' 'from = command ./token.sh'
    invalid "cannot be set" '[secret T]' 'host = a.test' '[env]' 'set = T=x'
    T=hunter2hunter2 invalid "would hold the value" '[secret T]' 'host = a.test' '[env]' 'set = U=$T'
    run -125 sbx --secret T=hunter2@a.test true
    has "$output" "NAME@HOST"
    lacks "$output" hunter2
}

@test "a project and its includes may not run a command, and a named profile may" {
    printf '%s\n' '[secret T]' 'host = a.test' "from = command touch $OUTSIDE/ran" >more.ini
    run -0 sbx policy show -p ./more.ini
    for text in "$(<more.ini)" 'include = ./more.ini'; do
        echo "$text" >.sbx.ini
        run -125 sbx policy trust </dev/null
        has "$output" "may not run a command"
        run -125 sbx true
    done
    [[ ! -e $OUTSIDE/ran ]]
}

@test "trust says what a project's secrets read and where they go" {
    printf '%s\n' '[secret CLOUD_KEY]' 'host = a.test' '[secret T]' 'from = file token' 'host = b.test c.test' >.sbx.ini
    ln -s "$OUTSIDE/key" token
    run -0 sbx policy trust </dev/null
    has "$output" 'CLOUD_KEY reads your variable $CLOUD_KEY, and lets a step send it to a.test.'
    has "$output" "T reads your file $OUTSIDE/key, and lets a step send it to b.test, c.test."
}

@test "a project cannot send the user's own secret to another host" {
    configure '[secret T]' 'from = command echo x' 'host = a.test'
    printf '%s\n' '[secret T]' 'host = a.test' >.sbx.ini
    sbx policy trust </dev/null
    run -0 sbx policy why --secret T@b.test b.test
    has "$output" "the secret T"
    echo 'host = b.test' >>.sbx.ini
    sbx policy trust </dev/null
    run -125 sbx policy show
    has "$output" "cannot change the secret T"
}

@test "a project's secret cannot take its value from a later profile of the user's" {
    printf '%s\n' '[secret T]' 'from = env HARMLESS' 'host = b.test' >.sbx.ini
    printf '%s\n' '[secret T]' 'from = command echo x' 'host = a.test' >"$OUTSIDE/mine.ini"
    sbx policy trust </dev/null
    run -125 sbx policy show -p "$OUTSIDE/mine.ini"
    has "$output" "would take this value to the project's hosts"
    run -0 sbx policy show -p "$OUTSIDE/mine.ini" --no-project
}

@test "a secret's file stays hidden whatever grants it, and after a reset" {
    echo hunter2 >token
    run -0 sbx cat token
    configure '[secret T]' 'from = file token' 'host = a.test'
    run -1 sbx policy why -r token read token
    run -1 sbx --reset -r token cat token
    lacks "$output" hunter2
}
