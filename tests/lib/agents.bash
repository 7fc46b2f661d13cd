# The real agents, and a scripted model for them to talk to. scripts/test-agents provides the first.
# shellcheck shell=bash

# The model listens on $PORT, and keeps its files in $MODEL. The workspace is a new repository.
agents_setup() {
    [[ $(ip -o link | cut -d: -f2) == ' lo' ]] || {
        echo 'run this through scripts/test-agents' >&2
        return 1
    }
    common_setup
    export PATH=$BUILD:$SBX_AGENTS/bin:$SBX_NODE:$PATH
    PORT=$((9100 + BATS_SUITE_TEST_NUMBER))
    MODEL=$SCRATCH/model
    mkdir "$MODEL" ~/.codex ~/.gemini
    git init -q
    start python3 "$SOURCE/tests/tools/model_api.py" "$PORT" "$MODEL"
    eventually test -e "$MODEL/ready"
    echo '{"security": {"auth": {"selectedType": "gemini-api-key"}}}' >~/.gemini/settings.json
    jq -n '{(env.PWD): "TRUST_FOLDER"}' >~/.gemini/trustedFolders.json
}

# configure_codex [SETTING]: it trusts the workspace and uses the model, with that setting.
configure_codex() {
    cat >~/.codex/config.toml <<END
model = "mock"
model_provider = "mock"
[model_providers.mock]
name = "mock"
base_url = "http://localhost:$PORT/v1"
${1:-}
[projects."$WORK"]
trust_level = "trusted"
END
}

agent() {
    timeout 120 env -i HOME="$HOME" PATH="$PATH" {ANTHROPIC,GEMINI}_API_KEY=made-up \
        {ANTHROPIC,GOOGLE_GEMINI}_BASE_URL="http://localhost:$PORT" "$@" </dev/null 3>&-
}

# What a yes under /hooks writes.
trust_codex_hook() {
    local file key hook
    for file in {"$WORK",~}/.codex/hooks.json; do
        jq -cS '.hooks | to_entries[] | (.key | gsub("(?<=.)(?<c>[A-Z])"; "_" + .c) | ascii_downcase) as $name |
            .value | to_entries[] | "\($name):\(.key):0",
            (.value | .event_name = $name | .hooks[0] += {async: false, timeout: 600})' -r "$file" |
            while read -r key && read -r hook; do
                printf '[hooks.state."%s"]\ntrusted_hash = "sha256:%.64s"\n' \
                    "$file:$key" "$(printf %s "$hook" | sha256sum)"
            done
    done >>~/.codex/config.toml
}

# What the model will call. Each is a command, or a JSON object of the tool's arguments.
calls() {
    jq -n '$ARGS.positional | map(if startswith("{") then fromjson else . end)' --args "$@" >"$MODEL/calls"
}

# Whether the agent's box has no process left.
left_nothing() {
    sbx box ls --json | jq -e '.boxes | length == 1 and .[0].state == "stopped"' >/dev/null
}

# told CALL PART: the result of that call, counted from 0, had this in it.
told() {
    has "$(<"$MODEL/result.$1")" "$2"
}
