#!/usr/bin/env bats
# What users' scripts rely on: verbs, flags, keys, JSON fields, MCP tools and exit codes.
# Each file in fixtures/interface lists facts that were true of a release. More may be true now.
# To pin new ones, run this file with SBX_TEST_PINS=FOLDER, and add the lines that it writes there.
# shellcheck disable=SC2016,SC2154  # Steps and jq expand their own variables; bats sets output.

load lib/common
load lib/accounts
load lib/git
load lib/network
load lib/origin

PINS=$BATS_TEST_DIRNAME/fixtures/interface

setup_file() { origin_start; }
teardown_file() { world_stop; }

# lost FILE: its lines that standard input lacks.
lost() {
    LC_ALL=C comm -23 <(LC_ALL=C sort -u "$1") <(LC_ALL=C sort -u)
}

# pinned NAME: standard input has every line of that file.
pinned() {
    if [[ ${SBX_TEST_PINS:-} ]]; then
        LC_ALL=C sort -u >"$SBX_TEST_PINS/$1"
    else
        [[ -s $PINS/$1 ]] && same "$(lost "$PINS/$1")" ""
    fi
}

# fields LABEL: a line for each field of the JSON on standard input, with its type.
fields() {
    jq -r --arg name "$1" 'paths as $path | getpath($path) as $value |
        "\($name)\(if $name == "log" then " " + .event else "" end) " +
        ($path | map(if type == "number" then "[]" else "." + . end) | add) + " \($value | type)" +
        if $path == ["version"] then " \($value)" else "" end'
}

# words VERB: a line for each sub-verb, flag, short form and listed value in the verb's help.
words() {
    sbx help ${1:+"$1"} | python3 -c 'import re, sys
for line in sys.stdin:
    if usage := re.match(r"(?:Usage:)? +sbx ([a-z]+)(?: ([a-z][a-z|-]*))?", line):
        for word in (usage[2] or "").split("|"):
            print(f"sbx {usage[1]} {word}".strip())
    elif option := re.match(r"  (?:(-\w),? | {4})(--[\w-]+)?(\[?=)?(\S*)", line):
        short, long, equals, value = option.groups()
        if not short and not long:
            continue
        takes = "VALUE" if equals == "=" or not long else "[VALUE]" if equals else ""
        print(*filter(None, [sys.argv[1], long or short, takes]))
        if short and long:
            print(sys.argv[1], short, "is", long)
        for word in re.findall(r"\b[a-z]{2,}\b", value):
            print(f"{sys.argv[1]} {long}={word}")' "${1:-sbx}"
}

@test "a pin fails for a field that is gone or has another type, and not for a new one" {
    fields x <<<'{"a": 1, "b": [{"c": "text"}]}' >pin
    same "$(fields x <<<'{"a": 2, "b": [{"c": "", "new": 1}]}' | lost pin)" ""
    same "$(fields x <<<'{"a": 1, "b": [{"d": "text"}]}' | lost pin)" "x .b[].c string"
    same "$(fields x <<<'{"a": "1", "b": [{"c": "text"}]}' | lost pin)" "x .a number"
}

@test "help lists every verb, sub-verb and flag" {
    for verb in '' policy box audit undo setup doctor mcp; do
        words "$verb"
    done | pinned help
}

@test "every key is read in its section, with each of its values, and every shipped profile exists" {
    mkdir ~/image ~/scratch
    touch ~/file
    python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])' ~/socket
    sbx policy check "$PINS/keys.ini"
    sbx policy list | awk '/^[a-z]/ { print $1 }' | pinned profiles
}

@test "--result, \$SBX_POLICY, the log and an attestation keep their fields" {
    origin_setup
    echo 'API_KEY=sk_live_4F9d2c7e1b8a6035aa' >.env
    echo content >moved
    result() { on_host sbx -q --result "$OUTSIDE/result" "$@" >/dev/null || true; fields result <"$OUTSIDE/result"; }
    {
        result true
        result --no-such-flag true
        result --publish 0:8000 true
        accounts_tree "$OUTSIDE/tree" && accounts_image "$OUTSIDE/layout" "$OUTSIDE/tree" '{}'
        result --image "$OUTSIDE/layout" true
        result no-such-program
        result -c 'kill $$'
        result -t 0.05 sleep 20
        result --checked --watch exec,write,read -c 'cat moved; echo x >.envrc; : >new'
        result --checked=no -c 'mv moved /tmp; head -c 20M /dev/zero >~/large'
        result --ask --ask-time 0.05 curl -s http://example.test
        result -t 1m -a example.test:9 --secret TOKEN@example.test:8443 -b one -c "curl -s $ORIGIN/private
            curl -s http://example.test:9; curl -s http://refused.test/ http://r{1..60}.test/"
        on_host sbx -b two -t 1m -a example.test --deny no.test --publish 8123 --secret TOKEN@example.test:8443 \
            --request 'GET https://api.example.test/**' -c 'cat "$SBX_POLICY"' |
            jq '.paths |= {PATH: .[env.PWD]}' | fields policy
        sbx --workspace-mode none -c 'cat "$SBX_POLICY"' | jq 'del(.paths)' | fields policy
        fields log <~/.local/state/sbx/audit/log.jsonl
        sbx audit show --json | fields show
        sbx audit attest | tee "$OUTSIDE/envelope" | fields envelope
        jq '.payload | @base64d | fromjson' "$OUTSIDE/envelope" | tee "$OUTSIDE/statement" | fields statement
        jq -r '.payloadType, ._type, .predicateType | strings | "type " + .' "$OUTSIDE"/{envelope,statement}
    } | pinned steps
}

has_question() { sbx audit pending --json | tee "$OUTSIDE/pending" | jq -e '.pending[0]' >/dev/null; }

@test "each verb's --json keeps its fields" {
    git_setup && origin_setup
    sbx -q --stage -c 'echo two >file; git commit -qam second; git branch new; ln -s file link; echo x >.envrc
        git config user.name Other; git config core.pager less'
    sbx box snapshot default one
    sbx -q --checked -c 'echo three >file; echo x >.mcp.json'
    start "${ON_HOST[@]}" sbx -q --ask curl -s http://example.test
    eventually has_question
    kill "$PID"
    wait "$PID" || true
    sbx setup npm --yes >/dev/null
    json() { sbx "${@:2}" --json | fields "$1"; }
    {
        fields pending <"$OUTSIDE/pending"
        json ls box ls
        json diff box diff
        json create box create created
        sbx -b live --publish 0:8000 -c 'sleep 60 &' >/dev/null
        json ls box ls
        json ps box ps live
        json stats box stats live
        json rm box rm live
        "$SOURCE/tests/tools/oci_layout.py" "$OUTSIDE/layout" 'f file' >/dev/null
        json pull box pull "$OUTSIDE/layout"
        accounts_tree "$OUTSIDE/tree" && accounts_image "$OUTSIDE/image" "$OUTSIDE/tree" '{}'
        sbx box create task --image "$OUTSIDE/image" -e A=b
        sbx -b task -c 'echo x >/testbed/file'
        json diff box diff task
        json images box images
        sbx box export task -o "$OUTSIDE/task.tar" >/dev/null
        json import box import "$OUTSIDE/task.tar" imported
        json rmi box rmi "$OUTSIDE/layout"
        mkdir ~/gone
        sbx -q -C ~/gone --stage -c 'echo work >file'
        sbx -C ~/gone -b empty true
        rmdir ~/gone
        json prune box prune ~/gone
        json held audit held
        json show policy show -t 1m -a example.test --secret TOKEN@example.test --request 'GET https://example.test/'
        json why policy why file
        json why policy why ~/.ssh/id_rsa
        json why policy why example.test
        json undo-list undo --list
        json undo-diff undo --diff --since 1h
        json undo undo --since 1h
        json undo-forget undo --forget
        json undo undo
        sbx doctor --json | tee "$OUTSIDE/doctor" | jq '.checks |= .[:1]' | fields doctor
        jq -r '"doctor check " + .checks[].name' "$OUTSIDE/doctor"
        bwrap --dev-bind / / --unshare-user --disable-userns sbx doctor --json | jq '.checks |= .[:1]' | fields doctor
    } | pinned verbs
}

# tools OPTION...: a line for each fact of the schemas. What is required counts as one fact.
tools() {
    printf '{"jsonrpc":"2.0","id":%s,"method":"%s","params":{"protocolVersion":"2025-11-25"}}\n' \
        1 initialize 2 tools/list | sbx mcp "$@" | jq -r 'select(.id == 2).result.tools[] | .name as $tool |
            "\($tool) requires \(.inputSchema.required // [] | sort)",
            (del(.inputSchema.required) | paths(type != "object" and type != "array") as $path |
                select($path[-1] != "description" and $path[-1] != "title") |
                "\($tool) \($path | map(strings) | join(".")) \(getpath($path))")'
}

@test "MCP keeps its tools and their schemas" {
    {
        tools --checked
        tools --stage --display 640x480
    } | pinned mcp
}

@test "exit codes keep their meaning" {
    touch plain
    run -0 sbx true
    run -1 sbx false
    run -42 sbx -c 'exit 42'
    run -1 sbx --result /dev/fd/5 true 5>/dev/full
    run -1 sbx policy why example.test
    run -123 sbx --on-deny fail --explain -c "cat $SOURCE/README.md; true"
    run -124 sbx -t 0.05 sleep 20
    run -125 sbx --no-such-flag true
    run -125 sbx box no-such-verb
    run -126 sbx ./plain
    run -127 sbx no-such-program
}

@test "sbx dies by the signal that killed the command" {
    same "$(python3 -c 'import subprocess
for signal in "TERM", "KILL", "USR1":
    print(subprocess.run(["sbx", "-c", f"kill -{signal} $$"]).returncode)' | xargs)" "-15 -9 -10"
}
