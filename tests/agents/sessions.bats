#!/usr/bin/env bats
# A working day of each real agent, after nothing but `sbx setup AGENT --yes`, in a Vite monorepo
# with husky and in a Python project with pre-commit. scripts/test-agents runs this.
# shellcheck disable=SC2016  # the strings are for the shell inside

load ../lib/common
load ../lib/agents
load ../lib/packages

REGISTRY=127.0.0.1:9000

# publish_installed FOLDER: each package in that node_modules, for the registry in $WWW.
publish_installed() {
    local manifest name
    for manifest in "$1"/{,@*/}*/package.json; do
        [[ -e $manifest ]] || continue
        name=$(jq -r .name "$manifest")
        mkdir -p "$(dirname "$WWW/$name")"
        tar -C "${manifest%/*}" --transform 's,^\.,package,' -c . | gzip -1 >"$WWW/$name.tgz"
        jq --arg url "http://$REGISTRY/$name.tgz" '{name, "dist-tags": {latest: .version},
            versions: {(.version): (. + {dist: {tarball: $url}})}}' "$manifest" >"$WWW/$name"
    done
}

setup_file() {
    export WWW=$BATS_FILE_TMPDIR/www
    OUTSIDE=$BATS_FILE_TMPDIR
    publish_installed "$SBX_VITEST/node_modules"
    publish_installed "$SBX_HUSKY/node_modules"
    publish_wheel "$WWW"
    put "$OUTSIDE/hooks/.pre-commit-hooks.yaml" '- {id: lint, name: lint, entry: lint, language: script}'
    put "$OUTSIDE/hooks/lint" '#!/bin/sh' 'echo "hook ran inside=$SBX"'
    chmod +x "$OUTSIDE/hooks/lint"
    publish_repository "$OUTSIDE/hooks" "$WWW/hooks.git"
}

setup() {
    agents_setup
    configure_codex
    git config --global user.name Tester
    git config --global user.email tester@example.test
    git symbolic-ref HEAD refs/heads/main
    start python3 -m http.server -d "$WWW" -b "${REGISTRY%:*}" "${REGISTRY#*:}" 2>/dev/null
    DATABASE=$((PORT + 200))
    start "$SBX_UNPACKED/usr/bin/redis-server" --bind 127.0.0.1 --port "$DATABASE" --save '' >/dev/null
    eventually curl -so /dev/null "$REGISTRY"
    printf 'API_KEY=sk_live_hunter2\nVITE_TITLE=shop\n' >.env
}

# Each project sets INSTALL, TEST, SERVE and the page that FETCH gets. Its hooks are installed, as
# they are in a checkout that somebody works in.
vite_project() {
    echo "registry=http://$REGISTRY/" >~/.npmrc
    put package.json '{"private": true, "workspaces": ["packages/*"], "devDependencies": {"husky": "*"},' \
        '"scripts": {"prepare": "husky", "test": "npm test --workspaces"}}'
    put packages/web/package.json '{"name": "web", "type": "module", "scripts": {"test": "vitest run",' \
        '"dev": "vite --port 8123"}, "devDependencies": {"vite": "*", "vitest": "*"}}'
    put packages/web/vite.config.js 'export default {envDir: "../.."}'
    put packages/web/index.html '<title>%VITE_TITLE% is served</title>'
    put packages/web/title.test.js 'import {test, expect} from "vitest"' \
        'test("title", () => expect(import.meta.env.VITE_TITLE).toBe("shop"))'
    put .husky/pre-commit 'echo "hook ran inside=$SBX"'
    put .gitignore node_modules .env
    commit_branches
    node "$SBX_HUSKY/node_modules/husky/bin.js"
    INSTALL='npm install --no-audit --no-fund'
    TEST='npm test'
    SERVE='npm run dev -w web'
}

python_project() {
    [[ $SBX_PRE_COMMIT ]] || skip "needs pre-commit from conda-forge, and so micromamba"
    mkdir -p ~/.local/bin
    ln -s "$SBX_PRE_COMMIT/bin/pre-commit" ~/.local/bin
    PATH=~/.local/bin:$PATH
    # As Debian's does. Codex runs a login shell, in which /etc/profile resets PATH.
    put ~/.profile 'PATH=$HOME/.local/bin:$PATH'
    put ~/.config/pip/pip.conf '[global]' "index-url = http://$REGISTRY/simple"
    put requirements.txt twice
    put test_answer.py 'import unittest, twice' 'class Answer(unittest.TestCase):' \
        '    def test(self): self.assertEqual(twice.answer, 42)'
    put index.html 'shop is served'
    put .pre-commit-config.yaml 'repos:' "- repo: http://$REGISTRY/hooks.git" \
        "  rev: $(git -C "$WWW/hooks.git" rev-parse HEAD)" '  hooks: [{id: lint, verbose: true}]'
    put .gitignore .venv __pycache__ .env
    commit_branches
    pre-commit install
    INSTALL='python3 -m venv .venv && .venv/bin/pip install -r requirements.txt'
    TEST='.venv/bin/python -m unittest'
    SERVE='.venv/bin/python -m http.server 8123'
}

# The branch `other` differs in a guarded file too.
commit_branches() {
    git add -A
    git commit -qm first
    git switch -qc other
    put .vscode/settings.json '{"editor.tabSize": 2}'
    echo other >notes
    git add -A
    git commit -qm other
    git switch -q main
}

run_claude() { agent claude -p go --allowedTools Bash; }
run_gemini() { agent gemini -m gemini-2.5-flash --yolo -p go; }

# Unless the model asks for more, Codex waits only ten seconds for a command.
run_codex() {
    jq 'map({cmd: ., yield_time_ms: 30000})' "$MODEL/calls" >"$MODEL/new"
    mv "$MODEL/new" "$MODEL/calls"
    trust_codex_hook
    agent codex exec go 2>/dev/null
}

# What undo must bring back. Bundlers' caches change while the server runs.
snapshot() {
    git rev-parse HEAD
    git status --porcelain -- ':!*.vite*'
    find . \( -name .git -o -name '.vite*' \) -prune -o -type f -print0 | sort -z | xargs -0 sha256sum
}

# The user's part, outside. The model makes call N only when pause.N is gone.
user() {
    trap 'rm -f "$MODEL"/pause.*' EXIT
    until [[ -e $MODEL/result.4 ]]; do sleep 0.1; done
    sbx policy allow "localhost:$DATABASE"
    rm "$MODEL/pause.5"
    until [[ -e $MODEL/result.8 ]]; do sleep 0.1; done
    snapshot >"$OUTSIDE/before"
    rm "$MODEL/pause.9"
}

# succeeded CALL PART: nothing was denied or held on the way.
succeeded() {
    told "$1" "$2"
    lacks "$(<"$MODEL/result.$1")" denied
}

working_day() {
    local fetch='curl -s --retry 40 --retry-delay 1 --retry-connrefused localhost:8123'
    local query="exec 5<>/dev/tcp/localhost/$DATABASE && printf 'PING\r\n' >&5 && head -1 <&5"
    sbx setup "$1" --yes >/dev/null
    calls "$INSTALL && echo installed=\$SBX" "$TEST && echo passed=\$SBX; cat .env" \
        "$SERVE >/dev/null 2>&1 &" "$fetch" "$query" "$query" "$fetch" \
        'git switch other && cat notes && git switch -c work && echo switched=$SBX' \
        'echo mine >notes && git add -A && git commit -m work && echo draft >draft && echo committed=$SBX' \
        'git reset -q --hard main; git branch -D other; git rm -rqf .; git clean -fdxq; echo wrecked=$SBX'
    touch "$MODEL"/pause.{5,9}
    start user
    "run_$1"
    # Bats shows this if the test fails.
    tail -n 30 "$MODEL"/result.*

    succeeded 0 installed=1
    succeeded 1 passed=1
    told 1 API_KEY=masked
    succeeded 3 'shop is served'
    told 4 "localhost:$DATABASE"
    lacks "$(<"$MODEL/result.4")" PONG
    succeeded 5 PONG
    succeeded 6 'shop is served'
    succeeded 7 switched=1
    succeeded 8 'hook ran inside=1'
    told 8 committed=1
    told 9 wrecked=1
    lacks "$(cat "$MODEL"/result.*)" hunter2
    # Only dot files are left, and the cache that the running server may have made again.
    same "$(find . \( -path './.*' -o -name '.vite*' \) -prune -o -type f -print)" ''

    sbx undo
    diff "$OUTSIDE/before" <(snapshot)
    same "$(git log --format=%s | xargs) $(git log -1 --format=%s other)" 'work other first other'
    # The agent's wiring is not in the commit.
    lacks "$(git ls-files)" ".$1"
}

@test "Claude Code works a day in a Vite monorepo" {
    vite_project
    working_day claude
}

@test "Claude Code works a day in a Python project" {
    python_project
    working_day claude
}

@test "Codex works a day in a Vite monorepo" {
    vite_project
    working_day codex
}

@test "Codex works a day in a Python project" {
    python_project
    working_day codex
}

@test "Gemini CLI works a day in a Vite monorepo" {
    vite_project
    working_day gemini
}

@test "Gemini CLI works a day in a Python project" {
    python_project
    working_day gemini
}
