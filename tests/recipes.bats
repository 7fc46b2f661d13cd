#!/usr/bin/env bats
# The examples of docs/recipes.md, taken from the page. A test's name begins with its heading.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/accounts
load lib/cluster

PAGE=$SOURCE/docs/recipes.md

# example LANGUAGE: the block under this test's heading
example() {
    awk -v heading="${BATS_TEST_DESCRIPTION%%:*}" -v fence='```'"$1" '
        !inside && sub(/^#+ /, "") { here = $0 == heading }
        $0 == "```" { inside = 0 }
        here && inside { print; found = 1 }
        $0 == fence { inside = 1 }
        END { exit !found }' "$PAGE"
}

# follow [PREFIX...]
follow() {
    example sh >"$OUTSIDE/recipe"
    run -0 --separate-stderr "$@" bash "$OUTSIDE/recipe" </dev/null
}

secrets_and_script() {
    echo TOKEN=hunter2 >.env
    echo private-key >key.pem
    printf '#!/bin/sh\ncat .env key.pem\necho ran\n' >script
    chmod +x script
    has "$(sbx --unmask .env ./script)" $'hunter2\nprivate-key'
}

@test "every recipe has a test" {
    local heading
    while read -r heading; do
        has "$(<"$BATS_TEST_FILENAME")" "\"$heading: "
    done < <(sed -n 's/^###* //p' "$PAGE")
}

@test "Judge code that nobody has read: an answer is kept, and a loop is stopped" {
    echo 21 >input.txt
    echo 'print(2 * int(input()))' >answer.py
    follow
    same "$output $(<output.txt)" '{"exit":0,"stopped":null} 42'
    echo 'import time; time.sleep(20)' >answer.py
    follow
    same "$output" '{"exit":null,"stopped":"time"}'
}

@test "Fetch with the network, and build without: only the first step reaches the host" {
    mkdir "$OUTSIDE/source"
    printf 'all:\n\ttouch built\n\t! curl -fsSO https://downloads.example/source.tar.gz\n' >"$OUTSIDE/source/Makefile"
    tar -C "$OUTSIDE" -czf "$OUTSIDE/source.tar.gz" source
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 \
        -subj /CN=downloads.example -keyout "$OUTSIDE/key.pem" -out ca.pem
    mkdir -p ~/.config/sbx
    printf '[env]\nset = CURL_CA_BUNDLE=%s\n' "$WORK/ca.pem" >~/.config/sbx/config.ini
    follow with_hosts downloads.example "cd '$OUTSIDE' &&
        exec openssl s_server -quiet -WWW -accept 443 -key key.pem -cert '$WORK/ca.pem'"
    [[ -e source/built ]]
    has "$stderr" "denied network downloads.example:443"
}

@test "Keep a project's secrets from its scripts: names show, and values do not" {
    secrets_and_script
    follow
    has "$output" TOKEN=
    lacks "$output" hunter2
    lacks "$output" private-key
}

@test "Review a change before it lands: the diff shows it, and apply writes it" {
    echo colour >notes.txt
    follow
    has "$output" $'-colour\n+color'
    same "$(<notes.txt)" color
}

@test "Keep a server up between steps: the second step is served" {
    echo served >notes.txt
    follow
    has "$output" served
    lacks "$(sbx box ls)" web
}

@test "Find out what a command needs: the cure is named, and works" {
    mkdir ~/datasets
    echo 1,2 >~/datasets/rows.csv
    follow
    has "$stderr" "denied read"
    same "$output" 1,2
}

@test "Share a policy with a project: it applies once it is trusted" {
    secrets_and_script
    follow
    has "$output" $'private-key\nran'
    lacks "$output" hunter2
}

@test "Grade tasks, each in its own fork of an image: 40 patches apply, and passes differ from failures" {
    not_under_landlock "an image takes a mount"
    [[ $SBX_FULL ]] || not_under_gvisor "80 starts take half a minute"
    local task answer tree=$OUTSIDE/tree expected=
    accounts_tree "$tree"
    echo wrong >"$tree/testbed/answer"
    git init -q "$tree/testbed"
    accounts_image "$OUTSIDE/layout" "$tree" '{"User": "agent"}'
    tar -C "$OUTSIDE/layout" -cf image.tar .
    mkdir -p tasks/{10..49}
    # Each third answer is wrong. A test also fails if it sees another task's file.
    for task in {10..49}; do
        answer=$((task % 3 ? task : 0))
        echo "echo $answer >answer; echo new >new-$task" >"tasks/$task/solve.sh"
        echo "touch report; [ \"\$(cat answer) \$(echo new-*)\" = '$task new-$task' ]" >"tasks/$task/test.sh"
        expected+="$task $( ((answer)) && echo true || echo false) null null,"
    done
    follow
    same "$(jq -j '"\(.task) \(.passed) \(.stopped) \(.error),"' <<<"$output")" "$expected"
    same "$stderr$(sbx box ls)" ""
    cd "$tree/testbed"
    for task in {10..49}; do
        echo wrong >answer
        git apply "$WORK/results/$task/patch"
        same "$(<answer) $(<"new-$task")" "$((task % 3 ? task : 0)) new"
    done
    [[ ! -e report ]]
}

@test "Spread a batch over several machines: both hosts work, and every result comes back" {
    mkdir jobs
    echo 'echo "sandboxed=$SBX"; ls jobs/*.sh' >jobs/a.sh
    echo 'exit 3' >jobs/b.sh
    echo 'sleep 20' >jobs/c.sh
    echo 'touch planted' >jobs/d.sh
    follow with_ssh_hosts worker1 worker2
    same "$output" '{"job":"jobs/a.json","exit":0,"stopped":null}
{"job":"jobs/b.json","exit":3,"stopped":null}
{"job":"jobs/c.json","exit":null,"stopped":"time"}
{"job":"jobs/d.json","exit":1,"stopped":null}'
    same "$(<jobs/a.out)" $'sandboxed=1\njobs/a.sh'

    # Each step is in the audit log of the host that parallel says it used.
    local job host
    for job in a b c d; do
        host=$(awk -v job="jobs/$job.sh" 'index($0, job) { print $2 }' joblog)
        grep -rqF "$(jq -r .id "jobs/$job.json")" "$OUTSIDE/$host/.local/state/sbx/audit"
    done
    same "$(tail -n +2 joblog | cut -f2 | sort -u | xargs)" "worker1 worker2"
}

@test "Kubernetes: the Job parses, and its command runs a step" {
    local argv
    mapfile -t argv < <(example yaml | /usr/bin/python3 -c 'import sys, yaml
step = yaml.safe_load(sys.stdin)["spec"]["template"]["spec"]["containers"][0]
print(*step["command"], *step["args"], sep="\n")')
    echo 'exit $((SBX + 4))' >7.sh
    run -5 env "RESULTS=$OUTSIDE" JOB_COMPLETION_INDEX=7 "${argv[@]}"
    same "$(jq .exit "$OUTSIDE/7.json")" 5
}

@test "Coming from bubblewrap or sandbox-runtime: a step runs with each of the table's options" {
    local rows options
    mkdir ~/data
    touch settings.ini
    export SSH_AUTH_SOCK=$OUTSIDE/agent
    python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).bind(sys.argv[1])' "$SSH_AUTH_SOCK"
    mapfile -t rows < <(sed -n 's/^|.*| `\(.*\)` |$/\1/p' "$PAGE")
    ((${#rows[@]} > 10))
    for options in "${rows[@]}"; do
        same "$options: $(bash -c "sbx $options printenv SBX" 2>&1)" "$options: 1"
    done
}
