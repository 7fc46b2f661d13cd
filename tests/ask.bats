#!/usr/bin/env bats
# --ask: answered from a second shell, and on a terminal in tmux.
# shellcheck disable=SC2016,SC2154  # Steps and jq expand their own variables.

load lib/common
load lib/network

setup_file() { world_start; }
teardown_file() { world_stop; }

setup() {
    common_setup && world_setup
    CONFIG=$HOME/.config/sbx/config.ini
    SOCKET=$SCRATCH/tmux
    GET='curl -sf http://example.test'
    PAGE='web at 198.51.100.80'
}

teardown() {
    cat "$OUTSIDE"/{out,err} 2>/dev/null || true
    [[ ! -S $SOCKET ]] || { screen && mux kill-server; } || true
    common_teardown
}

ask() { start "${ON_HOST[@]}" sbx --ask "$@" >"$OUTSIDE/out" 2>"$OUTSIDE/err"; }
pending() { sbx audit pending --json | jq -r ".pending[] | $1"; }
is_open() { ID=$(pending "select(.target == \"$1\").id") && [[ $ID ]]; }
# reply TARGET approve|reject [SPAN]
reply() { eventually is_open "$1" && sbx audit "$2" "$ID" "${@:3}"; }
pages() { grep -c "$PAGE" "$OUTSIDE/out"; }
answers() { jq -sr 'map(select(.event == "asked").answer) | join(" ")' ~/.local/state/sbx/audit/log.jsonl; }

mux() { tmux -S "$SOCKET" "$@"; }
screen() { mux capture-pane -p; }
enter() { mux send-keys -l "$1" \; send-keys Enter; }
on_screen() { screen | grep -qE -- "$1"; }
shows() { eventually on_screen "$1"; }
choose() { shows '^  o[0-9]{4}  once' && enter "$(screen | grep -oE "^  $1[0-9]{4}" | tr -d ' ')"; }

# Runs a step's script, from standard input, in tmux. The argument follows sbx's command line.
on_terminal() {
    cat >step
    echo "before=\$(stty -g); ${ON_HOST[*]} sbx --ask $1
        [[ \$(stty -g) == \$before ]] && echo modes-kept; sleep 20" >"$OUTSIDE/script"
    mux -f /dev/null new-session -d -x 100 -y 30 "bash $OUTSIDE/script" 3>&-
}

@test "each route waits for an answer, and once is for that connection alone" {
    ask sh -ec "curl -sf --cacert ca.pem https://example.test; $GET; $GET --noproxy '*'
        $GET -x socks5h://127.0.0.1:61080; curl -sf --noproxy '*' http://198.51.100.80"
    for target in example.test:{443,80,80,80} 198.51.100.80:80; do reply "$target" approve; done
    wait "$PID"
    same "$(pages) $(answers)" '5 once once once once once'
    has "$(tail -1 "$OUTSIDE/err")" "198.51.100.80:80 waits for your answer (in another terminal:"
    # The step could read the id there, or write another name beside it.
    lacks "$(<"$OUTSIDE/err")" "$ID"
    same "$(ls ~/.local/state/sbx/pending/1)" ''
}

@test "connections share a question, and a yes for the step is not asked again" {
    ask sh -c "for i in 1 2 3 4 5; do $GET & done; wait; $GET"
    eventually is_open example.test:80
    has "$(sbx audit pending)" "$ID  example.test:80  in $WORK: sh -c for"
    sbx audit approve "$ID" step
    wait "$PID"
    same "$(pages) $(answers)" '6 step'
    run ! grep -s allow "$CONFIG"
    [[ ${SBX_TEST_ISOLATION:-} || ! -e $CONFIG ]]
}

@test "a name is looked up only after a yes, and a no lasts for the step" {
    ask sh -c 'for name in secret secret www; do curl -s http://$name.example.test; done'
    reply secret.example.test:80 reject
    reply www.example.test:80 approve
    wait "$PID"
    same "$(pages) $(answers)" '1 no once'
    has "$(<"$OUTSIDE/err")" 'denied network secret.example.test:80: you said no (add --allow'
    has "$(<"$WORLD/queries")" www.example.test
    lacks "$(<"$WORLD/queries")" secret
}

@test "no answer in time is a no, and so is a step's end" {
    printf '[network]\nask = yes\nask-time = 100ms\n' >"$OUTSIDE/p.ini"
    run -0 on_host sbx -p "$OUTSIDE/p.ini" curl -s http://example.test
    has "$output" 'denied network example.test:80: no answer came in time'
    run -28 on_host sbx --ask curl -sm 0.5 http://example.test
    same "$(answers)" 'timeout ended'
}

@test "a deny rule and a guarded address are not asked about, and a yes opens neither" {
    ask --deny www.example.test sh -c 'for host in www.example.test 198.51.100.1:8080 \
        host.example.test:8080; do curl -s http://$host; done'
    reply host.example.test:8080 approve step
    wait "$PID"
    same "$(answers)" step
    has "$(<"$OUTSIDE/err")" 'it resolves to 198.51.100.1, an address of this machine'
    lacks "$(<"$OUTSIDE/out")" 'host at'
    ask -a 198.51.100.1:8080 curl -s http://host.example.test:8080
    reply host.example.test:8080 approve
    wait "$PID"
    has "$(<"$OUTSIDE/out")" 'host at'
}

@test "always adds to config.ini, through a link, and keeps the rest" {
    not_under_landlock "it replaces the file that chooses the back end"
    mkdir -p "${CONFIG%/*}"
    printf '# mine\n[network]\ndeny = b.test\n[limits]\ntime = 1m' >"$OUTSIDE/real"
    chmod 640 "$OUTSIDE/real"
    ln -s "$OUTSIDE/real" "$CONFIG"
    ask sh -c "$GET; curl -s http://example.test:9 || true"
    reply example.test:80 approve always
    reply example.test:9 approve always
    wait "$PID"
    same "$(<"$OUTSIDE/real")" $'# mine\n[network]\ndeny = b.test\n[limits]\ntime = 1m\n\n[network]\nallow = example.test\nallow = example.test:9'
    same "$(stat -c %a "$OUTSIDE/real") $(readlink "$CONFIG")" "640 $OUTSIDE/real"
    same "$(on_host sbx sh -c "$GET")" "$PAGE"
}

@test "an always that cannot be saved says so, and holds for the step" {
    not_under_landlock "it replaces the file that chooses the back end"
    mkdir -p "${CONFIG%/*}"
    touch dotfile
    ln -s "$WORK/dotfile" "$CONFIG"
    ask sh -c "$GET; $GET"
    run -125 reply example.test:80 approve always
    has "$output" 'allowed example.test for this step only'
    wait "$PID"
    same "$(pages) $(answers) $(<dotfile)" '2 step '
}

@test "questions are bounded, open at once and in all" {
    ask --ask-time 300ms curl -sZ --parallel-immediate 'http://h[1-20].test'
    wait "$PID"
    has "$(<"$OUTSIDE/err")" 'too many questions are open'
    run -0 on_host sbx --ask --ask-time 1ms curl -s 'http://h[1-101].test'
    has "$output" 'h100.test:80: no answer came in time'
    has "$output" 'h101.test:80: the step has used up its questions'
}

@test "a step cannot see or answer questions, even if it is granted their folder" {
    ask sh -c "$GET"
    eventually is_open example.test:80
    run ! sbx -r ~ -r "$BUILD" "$BUILD/sbx" audit approve "$ID"
    has "$output" 'sbx: '
    run -1 env XDG_STATE_HOME="$OUTSIDE/state" sbx -r ~ -r "$BUILD" "$BUILD/sbx" audit approve "$ID"
    has "$output" 'does not reply'
    run -125 sbx audit approve "$ID" forever
    run -125 sbx audit reject example.test
    sbx audit approve "$ID"
    wait "$PID"
    run -1 sbx audit approve "$ID"
}

@test "in a box, asking keeps the box's rules, and a yes ends with its step" {
    on_host sbx -b web -a www.example.test sh -c 'sleep 20 &'
    ask -b web bash -ec "curl -sf http://www.example.test; $GET; $GET
        curl -sf --noproxy '*' http://198.51.100.80
        exec 3<>/dev/tcp/example.test/7000; echo >&3; read -r <&3
        { cat <&3 || true; touch cut; } &"
    reply example.test:80 approve step
    reply 198.51.100.80:80 approve
    reply example.test:7000 approve
    wait "$PID"
    same "$(pages) $(answers)" '4 step once once'
    eventually test -e cut
    run -22 on_host sbx -b web sh -c "$GET"
    has "$output" 'denied network example.test:80 (add --allow example.test)'
}

@test "on a terminal, the step's output and input are held until the answer" {
    on_terminal 'bash step' <<END
echo earlier
{ until [[ -e go ]]; do sleep 0.02; done; echo noise; touch wrote; } &
{ read -r line </dev/tty; echo "read: \$line"; } &
$GET; wait
END
    shows 'allow a connection to example.test:80\?'
    touch go
    eventually test -e wrote
    enter wrong
    shows 'none of the four'
    lacks "$(screen)" noise
    choose o
    shows "$PAGE"
    enter later
    shows modes-kept
    has "$(screen)" $'earlier\nnoise\n'
    has "$(screen)" 'read: later'
}

@test "what is typed ahead, or at a look-alike, grants nothing" {
    on_terminal 'bash step' <<END
printf 'sbx: allow a connection to good.test:80?\n  a1234  always\n> '
until [[ -e go ]]; do sleep 0.02; done
$GET; curl -sf http://www.example.test
END
    shows good.test
    enter n
    enter a1234
    touch go
    shows 'to example.test:80'
    enter y
    enter a
    enter a12345
    shows 'to www.example.test:80'
    choose a
    shows modes-kept
    same "$(answers) $(sed '/^\[process/,/^$/d' "$CONFIG")" $'no always [network]\nallow = www.example.test'
}

@test "the question is legible on a screen that the step spoiled, which then gets its state back" {
    on_terminal '-b web bash step' <<END
stty raw -echo
trap 'touch redrawn' WINCH
printf '\e[?1049h\e[?25l\e[?7l\e[5;6r\e[8m\e(0\e]0;unended'
$GET -o page; until [[ -e redrawn ]]; do sleep 0.02; done; touch done; sleep 20
END
    state() { mux display -p '#{alternate_on} #{cursor_flag} #{wrap_flag} #{scroll_region_lower}'; }
    shows '^sbx: allow a connection to example.test:80'
    same "$(state)" '1 1 1 29'
    lacks "$(mux capture-pane -pe)" $'\016'
    choose s
    eventually test -e 'done'
    same "$(state) $(<page)" "1 0 0 5 $PAGE"
}

@test "output through a pipe is held too, and Ctrl-C refuses all further questions" {
    on_terminal 'bash step | cat' <<END
{ until [[ -e go ]]; do sleep 0.02; done; echo noise; sleep 0.1; touch wrote; } &
$GET; curl -sf http://www.example.test; wait
END
    shows 'it is not shown'
    touch go
    eventually test -e wrote
    lacks "$(screen)" noise
    mux send-keys C-c
    shows modes-kept
    has "$(screen)" noise
    has "$(screen)" 'www.example.test:80: you said no'
    same "$(answers)" no
}

@test "a question leaves the terminal when it is answered elsewhere, or a limit stops the step" {
    on_terminal '--time 1.5 bash step' <<<"$GET; $GET"
    shows 'allow a connection'
    reply example.test:80 approve
    shows modes-kept
    has "$(screen)" "$PAGE"
    has "$(screen)" 'time limit'
    same "$(answers)" 'once ended'
}

@test "a background job asks once it is in the foreground, and a killed sbx frees the terminal" {
    mux -f /dev/null new-session -d -x 100 -y 30 "${ON_HOST[*]} env HISTFILE= bash --norc" 3>&-
    enter "sbx --ask $GET &"
    shows 'waits for your answer'
    enter fg
    choose o
    shows "$PAGE"
    enter "sh -c 'echo \$\$ >pid; exec sbx --ask $GET' | cat; echo freed\$?"
    shows 'it is not shown'
    kill -KILL "$(<pid)"
    shows freed0
    same "$(pending .id)" ''
}

@test "a step that sets a box's rules takes back another step's yes" {
    ask -b web sh -c "$GET; touch got; until [ -e go ]; do sleep 0.02; done; $GET"
    reply example.test:80 approve step
    eventually test -e got
    on_host sbx -b web -a www.example.test touch go
    reply example.test:80 approve
    wait "$PID"
    same "$(pages) $(answers)" '2 step once'
}
