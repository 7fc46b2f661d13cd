#!/usr/bin/env bats
# explain = errors, a server on the host's localhost, and what a wired agent's model is told.
# shellcheck disable=SC2016  # the step expands its own scripts

load lib/common

# explain ARGUMENT...: sets `denials`, each with its flag.
explain() {
    run sbx --explain=errors --result "$SCRATCH/result" "$@"
    denials=$(jq -r '.denials[] | "\(.kind) \(.target) \(.fix)"' "$SCRATCH/result")
}

# serve: sets PORT. The server notes each connection in $SCRATCH/connected.
serve() {
    start python3 -c 'import socket, sys
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], file=open(sys.argv[1] + "/port", "w"), flush=True)
while client := server.accept():
    open(sys.argv[1] + "/connected", "w")' "$SCRATCH"
    eventually test -s "$SCRATCH/port"
    PORT=$(<"$SCRATCH/port")
}

wire() {
    git init -q
    sbx setup claude --yes >/dev/null </dev/null
    LAUNCHER=$(echo ~/.config/sbx/wiring/1/*/claude_shell)
    PROFILE=${LAUNCHER%_shell}.ini
}

@test "a failed command's messages give the flags that let it pass" {
    needs --checked=no
    mkdir "$OUTSIDE"/{bin,out} && touch "$OUTSIDE/my data" .envrc
    cp /bin/true "$OUTSIDE/bin/tool"
    echo "cat '$OUTSIDE/my data'; tool; touch $OUTSIDE/out/new; echo >>.envrc" >script
    PATH=$PATH:$OUTSIDE/bin explain --toolchains=no --checked=no bash script
    same "$status $denials" "1 read $OUTSIDE/my data --read '$OUTSIDE/my data'
read $OUTSIDE/bin/tool --read $OUTSIDE/bin/tool
write $OUTSIDE/out/new --write $OUTSIDE/out
write $WORK/.envrc --unguard $WORK/.envrc"
    PATH=$PATH:$OUTSIDE/bin explain -r "$OUTSIDE/my data" -r "$OUTSIDE/bin/tool" -w "$OUTSIDE/out" \
        --unguard .envrc bash -e script
    same "$status $output" "0 "
}

@test "a command that succeeds is explained only where it printed an error" {
    touch "$OUTSIDE/file"
    explain -b one -c "cat $OUTSIDE/file 2>/dev/null; echo $OUTSIDE/file; cat missing; true"
    same "$status $denials" "0 "
    explain -b one -c "seq 50000; cat $OUTSIDE/file 2>&1 | tail; sleep 20 &"
    same "$status ${lines[-1]%%:*} $denials" "0 sbx read $OUTSIDE/file --read $OUTSIDE/file"
    explain -b one -c "test -e $OUTSIDE/file"
    same "$status $denials" "1 read $OUTSIDE/file --read $OUTSIDE/file"
}

@test "output tells of ten paths at most, and nothing of sbx's state or what the host lacks" {
    touch "$OUTSIDE/"{1..20}
    printf '%s\n' "$OUTSIDE/"{1..20} "$OUTSIDE/missing" ~/.local/state/sbx/audit/log.jsonl >list
    explain -c 'head -c 99999 /dev/urandom | tr -d /\\0; echo; cat list; false'
    same "$(cut -d ' ' -f 2 <<<"$denials")" "$(printf '%s\n' "$OUTSIDE/"{11..20})"
}

@test "messages on a terminal are explained, in colour too" {
    touch "$OUTSIDE/file"
    printf 'no \033[31m%s\033[0m\n' "$OUTSIDE/file" >message
    run -1 script -qec "sbx --explain=errors -c 'test -t 1 && cat message; false'" /dev/null </dev/null
    has "$output" "denied read $OUTSIDE/file (add --read $OUTSIDE/file)"
}

@test "a tool in ~/.cache or in node_modules is named with its whole folder" {
    mkdir -p ~/.cache/{ms-playwright/one,pip} ~/tools/node_modules/{tool,part}
    touch ~/.cache/{ms-playwright/one/chrome,pip/entry}
    echo 'cd; test -e .cache/pip/entry; test -e .cache/ms-playwright/one/chrome' >script
    printf '%s\n' "Error: Cannot find module 'part'" "- $HOME/tools/node_modules/tool/cli.js" >message
    explain -r ~/tools/node_modules/tool -c 'cat message; false'
    same "$denials" "read $HOME/tools/node_modules/part --read $HOME/tools/node_modules"
    mkdir -p ~/.cache/huggingface/hub && touch ~/.cache/huggingface/token
    explain -c 'ls ~/.cache/huggingface/hub'
    same "${denials##* }" "$HOME/.cache/huggingface/hub"
    needs --explain
    explain --explain bash script
    same "$denials" "read $HOME/.cache/ms-playwright/one/chrome --read $HOME/.cache/ms-playwright"
    sbx -r ~/.cache/ms-playwright bash script
}

@test "a hidden virtualenv is named, behind a script and behind pre-commit's hook" {
    git init -q
    mkdir -p "$OUTSIDE/bin" && touch "$OUTSIDE/pyvenv.cfg" && cp /bin/true "$OUTSIDE/bin/python"
    printf '#!%s\n' "$OUTSIDE/bin/python" >script
    printf '%s\n' '#!/bin/sh' "INSTALL_PYTHON=$OUTSIDE/bin/python" \
        '[ -x $INSTALL_PYTHON ] || ! echo "\`pre-commit\` not found."' >.git/hooks/pre-commit
    chmod +x script .git/hooks/pre-commit
    for program in ./script .git/hooks/pre-commit; do
        explain -c "$program || exit 1"
        same "$denials" "read $OUTSIDE/bin/python --read $OUTSIDE"
    done
    sbx -r "$OUTSIDE" -c './script && .git/hooks/pre-commit'
}

@test "a file that Python cannot make in a hidden folder is told from one that is missing" {
    explain python3 -c "open('$OUTSIDE/new', 'w')"
    same "$denials" "write $OUTSIDE/new --write $OUTSIDE"
    explain python3 -c "open('$OUTSIDE/new')"
    same "$status $denials" "1 "
}

@test "a server on the host's localhost is named, and sbx does not connect to it" {
    serve
    local denial="network localhost:$PORT --allow localhost:$PORT"
    echo "echo 2>/dev/null >/dev/tcp/127.0.0.1/$PORT" >script
    explain curl -sS "localhost:$PORT"
    same "$status $denials" "7 $denial"
    explain curl -sS "localhost:1"
    same "$status $denials" "7 "
    if ! under_gvisor; then
        explain -b one bash script
        same "$denials" "$denial"
        explain --explain bash script
        same "$denials" "$denial"
        explain -b one python3 -c "import socket
own = socket.create_server(('127.0.0.1', $PORT)); socket.create_connection(own.getsockname()); exit(1)"
        same "$status $denials" "1 "
    fi
    [[ ! -e $SCRATCH/connected ]]
    explain -a "localhost:$PORT" bash script
    same "$status $output" "0 "
    eventually test -e "$SCRATCH/connected"
}

@test "a wired model is told what to ask the user for" {
    touch "$OUTSIDE/file"
    serve
    wire
    grep -qx 'explain = errors' "$PROFILE"
    run -7 "$LAUNCHER" "cat $OUTSIDE/file; curl -s http://unlisted.test/; curl -sS localhost:$PORT"
    has "$output" "(ask the user to run \`sbx policy allow --read $OUTSIDE/file\` outside the sandbox)"
    has "$output" "(ask the user to run \`sbx policy allow localhost:$PORT\` outside the sandbox)"
    same "$(grep -c 'ask the user to run `sbx policy allow unlisted.test` outside' <<<"$output")" 2
    lacks "$output" "add --"
    lacks "$output" "box stop"
    run "$LAUNCHER" 'echo hook >.envrc'
    has "$output" "That works only outside the sandbox, so ask the user"
    printf '[limits]\noutput = 1K\n' >>"$PROFILE"
    run -124 "$LAUNCHER" yes
    has "$output" "(ask the user to run \`sbx policy allow --output SIZE\` outside the sandbox)"
}

@test "a wired model is never advised to have a secret shown" {
    mkdir ~/.ssh ~/.aws
    touch ~/.ssh/id_test ~/.aws/credentials
    echo API_KEY=hunter2-hunter2-hunter2 >.env
    wire
    SSH_AUTH_SOCK=$OUTSIDE/agent run -1 "$LAUNCHER" 'cat ~/.ssh/id_test ~/.aws/credentials; echo >>.env'
    has "$output" "sbx policy allow --socket $OUTSIDE/agent"
    has "$output" "denied read $HOME/.aws/credentials: it holds credentials"
    has "$output" "denied write $WORK/.env: its secret values are masked; ask the user"
    lacks "$output" --read
    lacks "$output" unmask
    local browser=~/.cache/ms-playwright/chromium-1/chrome
    mkdir -p "${browser%/*}" && touch "$browser"
    run -1 "$LAUNCHER" "cat $browser"
    has "$output" 'run `sbx setup claude -p playwright` outside'
    lacks "$output" --read
    sbx setup claude -p playwright --yes
    "$LAUNCHER" "cat $browser"
}

@test "a request that a rule refuses tells a wired model what to ask for, in its answer too" {
    serve
    wire
    printf '[network]\nrequest = GET http://localhost:%s/open\n' "$PORT" >>"$PROFILE"
    run "$LAUNCHER" "curl -s localhost:$PORT/shut"
    same "$(grep -c 'denied request.*ask the user to run `sbx policy allow --request' <<<"$output")" 2
}
