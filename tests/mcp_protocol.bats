#!/usr/bin/env bats
# sbx mcp, with raw messages: what no well-made client sends, and how the server ends.
# shellcheck disable=SC2016,SC2154  # jq expands its own variables; bats sets stderr.

load lib/common

hello() {
    echo '{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"'"${1:-2025-11-25}"'"}}'
}

# tool ID NAME COMMAND
tool() {
    jq -nc --argjson id "$1" --arg name "$2" --arg command "$3" \
        '{jsonrpc: "2.0", $id, method: "tools/call", params: {$name, arguments: {$command}}}'
}

# serve [VERSION]: starts a server that reads descriptor 8.
serve() {
    rm -f "$SCRATCH/in"
    mkfifo "$SCRATCH/in"
    start sh -c 'exec sbx mcp <"$0/in" >"$0/out"' "$SCRATCH"
    exec 8>"$SCRATCH/in"
    hello "$@" >&8
}

answered() { grep -q "\"id\":$1," "$SCRATCH/out"; }

@test "a version that the server knows is kept, and another gets its newest" {
    for version in 2024-11-05 2025-03-26 2025-06-18 2025-11-25; do
        same "$(hello "$version" | sbx mcp | jq -r .result.protocolVersion)" "$version"
    done
    same "$(hello 1999-01-01 | sbx mcp | jq -r .result.protocolVersion)" 2025-11-25
}

@test "each bad message gets its error, and the server goes on" {
    {
        echo '{"jsonrpc":"2.0","id":"early","method":"tools/list"}'
        echo '{"jsonrpc":"2.0","id":"bare","method":"initialize"}'
        hello
        echo '{"jsonrpc":'
        echo '{"jsonrpc":"2.0","id":1,"method":"ping","method":"ping"}'
        printf '{"jsonrpc":"2.0","id":2,"method":"\377"}\n'
        printf '[%.0s' {1..5000} && echo
        printf '{"jsonrpc":"2.0","id":3,"method":"ping"%5000000s}\n' ''
        echo '[{"jsonrpc":"2.0","id":4,"method":"ping"}]'
        echo '{"jsonrpc":"2.0","id":null,"method":"ping"}'
        echo '{"jsonrpc":"1.0","id":5,"method":"ping"}'
        echo '{"jsonrpc":"2.0","id":6,"method":"ping\u0000"}'
        echo '{"jsonrpc":"2.0","id":7,"method":"ping","params":[]}'
        echo '{"jsonrpc":"2.0","id":8,"method":"resources/list"}'
        echo '{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"run","arguments":"ls"}}'
        # These get no answer.
        echo '{"jsonrpc":"2.0","method":"tools/call","params":{"name":"run","arguments":{"command":">ran"}}}'
        echo '{"jsonrpc":"2.0","method":"notifications/cancelled"}'
        echo '{"jsonrpc":"2.0","method":"notifications/cancelled","params":[1]}'
        echo '{"jsonrpc":"2.0","method":"notifications/initialized","params":null}'
        echo '{"jsonrpc":"2.0","id":10,"result":{}}'
        printf '\r\n{"jsonrpc":"2.0","id":"last","method":"ping","params":null}'
    } >"$SCRATCH/in"
    run -0 --separate-stderr sbx mcp <"$SCRATCH/in"
    same "$stderr" ""
    same "$(jq -r '"\(.id):\(.error.code // "ok")"' <<<"$output" | xargs)" "early:-32600 bare:-32602 0:ok \
null:-32700 1:-32700 2:-32700 null:-32700 3:-32600 null:-32600 null:-32600 5:-32600 6:-32600 \
7:-32600 8:-32601 9:-32602 last:ok"
    test ! -e ran
}

@test "a request of 2026-07-28 needs no initialize, and must name its version and capabilities" {
    # ask ID METHOD [VERSION [CAPABILITIES]]
    ask() {
        printf '{"jsonrpc":"2.0","id":%s,"method":"%s","params":{"_meta":{"%s":"%s","%s":%s}}}\n' "$1" "$2" \
            io.modelcontextprotocol/protocolVersion "${3:-2026-07-28}" io.modelcontextprotocol/clientCapabilities "${4:-{\}}"
    }
    {
        ask 1 tools/list && ask 2 server/discover && ask 3 tools/list 2099-01-01
        ask 4 tools/list 2026-07-28 null && ask 5 ping
        echo '{"jsonrpc":"2.0","id":6,"method":"server/discover"}'
        echo '{"jsonrpc":"2.0","id":7,"method":"tools/list"}'
        hello
        echo '{"jsonrpc":"2.0","id":8,"method":"tools/list"}'
        ask 9 tools/list
    } >"$SCRATCH/in"
    run -0 sbx mcp <"$SCRATCH/in"
    same "$(jq -r '"\(.id):\(.error.code // .result.resultType // "older")"' <<<"$output" | xargs)" \
        "1:complete 2:complete 3:-32022 4:-32602 5:-32601 6:-32602 7:-32600 0:older 8:older 9:complete"
    same "$(jq -c '.error.data | [.requested, .supported[0]]' <<<"${lines[2]}")" '["2099-01-01","2026-07-28"]'
}

@test "a message of very many values is refused under its id, in little memory" {
    [[ -z ${SBX_SANITIZED-} ]] || skip "the sanitizer keeps what is freed"
    objects() {
        printf '{"jsonrpc":"2.0","method":"ping","params":{"a":"\\"","b":[%s{}]},"id":%s,"c":0}\n' \
            "$(yes '{},' | head -n "$2" | tr -d '\n')" "$1"
    }
    serve
    { objects 1 24000 && objects 2 1390000; } >&8
    eventually answered 2
    same "$(jq -r '.error.code // "ok"' "$SCRATCH/out" | xargs)" "ok ok -32600"
    (($(awk '$1 == "VmHWM:" { print $2 }' "/proc/$PID/status") < 40000))
}

@test "an error with no id has a null one only in the older versions" {
    same "$({ hello && echo x; } | sbx mcp | jq 'select(.error) | has("id")')" false
    same "$({ hello 2025-06-18 && echo x; } | sbx mcp | jq 'select(.error) | has("id")')" true
}

@test "a request that cannot be parsed is refused under its own id, and under no other" {
    {
        hello
        printf '%s\n' '{"method":"ping","params":{"id":7,"a":["\ud83d\\","\",\"id\":8}"]}, "id" : "a,}"}'
        printf '{"method":"ping","params":{"a":"%5000000s"},"\\u0069d":1}\n' ''
        echo '{"method":"ping","params":{"id":2,"a":1e999}}'
        echo '{"id":3,"id":4,"id":5,"method":"ping"}'
        echo '{"id":{},"method":ping}'
        echo '[{"id":6,"method":ping}]'
    } >"$SCRATCH/in"
    same "$(sbx mcp <"$SCRATCH/in" | jq -sc '.[1:] | map(.id)')" '["a,}",1,null,null,null,null]'
}

@test "a batch gets one list of answers when its last call has ended, in the version that has batches" {
    ping() { echo '{"jsonrpc":"2.0","id":'"$1"',"method":"ping"}'; }
    note='{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":2}}'
    serve 2025-03-26
    echo "[$(tool 1 run true),$(tool 2 run 'sleep 60'),$(ping 3),$(ping 2),7]" >&8
    ping 4 >&8
    eventually answered 4
    echo "[$note]" >&8
    eventually answered 1
    printf '%s\n' '[]' "[$(ping 5),[]]" "$(ping 6 | jq -c '[range(65) as $_ | .]')" >&8
    exec 8>&-
    wait "$PID"
    same "$(jq -r 'def brief: "\(.id):\(.error.code // "ok")";
        if type == "array" then "[\(map(brief) | join(","))]" else brief end' "$SCRATCH/out" | xargs)" \
        "0:ok 4:ok [3:ok,2:-32600,null:-32600,1:ok] null:-32600 [5:ok,null:-32600] null:-32600"
}

@test "an id in use is refused, and a cancelled call gets no answer" {
    seconds=$(unique_seconds)
    serve
    tool 1 run "touch begun; sleep $seconds" >&8
    eventually test -e begun
    tool 1 run true >&8
    echo '{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}' >&8
    eventually gone "$seconds"
    tool 2 run 'echo out; echo err >&2' >&8
    eventually answered 2
    exec 8>&-
    wait "$PID"
    same "$(jq -r '"\(.id):\(.error.code // "ok")"' "$SCRATCH/out" | xargs)" "0:ok 1:-32600 2:ok"
}

@test "calls, processes and what a call left behind end with the server, closed or killed" {
    for ending in 'exec 8>&-' 'kill -KILL $PID'; do
        left=$(unique_seconds) process=$(unique_seconds) call=$(unique_seconds)
        serve
        tool 1 run "setsid sleep $left &" >&8
        eventually answered 1
        tool 2 start_process "sleep $process" >&8
        tool 3 run "sleep $call" >&8
        for seconds in "$process" "$call" "$left"; do eventually alive "$seconds"; done
        eval "$ending"
        for seconds in "$process" "$call" "$left"; do eventually gone "$seconds"; done
        eventually test ! -e "/proc/$PID/exe"
    done
}

@test "a server that cannot work says why, and prints no protocol" {
    fails() {
        run -125 --separate-stderr sbx mcp "${@:2}" < <(hello)
        same "$output" ""
        has "$stderr" "$1"
    }
    fails "unknown option --result" --result file
    fails "sbx -p mcp-server SERVER" node server.js
    fails "cannot name a box" -b ../x
    fails /missing --read /missing
    cd && fails "name the project with -C DIR"
    has "$(hello | sbx mcp -C "$WORK")" serverInfo
    has "$(sbx mcp --help)" "Model Context Protocol"
}

@test "the server's heap does not grow with the requests that it has answered" {
    # round FIRST: 2,000 requests that need no job, most of them refused, and five steps.
    round() {
        jq -nc --argjson first "$1" '("x" * 60) as $long | range($first; $first + 2000) |
            {jsonrpc: "2.0", id: .} + if . % 500 == 0 then {method: "tools/list"}
                elif . % 10 == 0 then {method: "tools/call", params: {name: "list_processes"}}
                elif . % 2 == 0 then {method: "tools/call", params: {name: $long}}
                else {method: $long} end' >&8
        for id in "$1"000{1..5}; do
            tool "$id" run "echo output; echo >/etc/denied" >&8
            eventually answered "$id"
        done
    }
    heap_kib() { awk '$1 == "RssAnon:" { print $2 }' "/proc/$PID/status"; }
    [[ -z ${SBX_SANITIZED-} ]] || skip "the sanitizer keeps what is freed"
    serve
    round 1000
    before=$(heap_kib)
    round 3000
    round 5000
    same "$(wc -l <"$SCRATCH/out")" 6016
    echo "from $before KiB to $(heap_kib) KiB"
    (($(heap_kib) - before < 64))
}
