# An agent's whole task in a staged box, against a registry in a test network.
# shellcheck disable=SC2016

load lib/common
load lib/git
load lib/network

setup_file() { world_start; }
teardown_file() { world_stop; }

@test "install, serve, test, commit, fork three ways, and apply one" {
    needs --stage
    git_setup
    world_publish_package
    echo '{"name": "app"}' >package.json
    echo node_modules >.gitignore
    echo 'require("http").createServer((_, r) => r.end(`${require("twice")(21)}`)).listen(3000)' >server.js
    git add -A
    git commit -qm app

    on_host sbx -b task --stage -a example.test \
        npm install --registry http://example.test --no-audit --no-update-notifier twice
    sbx -b task -c 'node server.js &'
    eventually sbx -b task curl -sf localhost:3000
    same "$(sbx -b task curl -s localhost:3000)" 42
    sbx -b task -c 'git add -A && git commit -qm "depend on twice"'
    for way in one two three; do
        sbx box fork task $way
        sbx -b $way -c "echo fix-$way >file && git commit -qam 'fix $way'"
    done
    test ! -e node_modules
    same "$(git status --short)$(git log -1 --format=%s)" app

    has "$(sbx box diff two --stat)" "fix two"
    sbx box apply two
    git fsck --strict
    same "$(git status --short)$(git log --format=%s | xargs -d '\n')" "fix two depend on twice app first"
    same "$(<file) $(node -p 'require("twice")(2)')" "fix-two 4"
    run -1 sbx box apply three
    same "$(sbx -b task curl -s localhost:3000)" 42
}
