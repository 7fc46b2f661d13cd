#!/usr/bin/env bats
# The package managers obey the user's supply-chain settings inside, and get no token with them.
# shellcheck disable=SC2016,SC2030,SC2031  # Scripts expand inside the step; each test has its PATH.

load lib/common
load lib/packages

setup() {
    common_setup
    unset "${!npm_@}" "${!NPM_@}" "${!PIP_@}" "${!UV_@}" "${!CARGO_@}" "${!GO@}"
    export NPM_CONFIG_GLOBALCONFIG=/dev/null # saves asking npm
    serve_packages
}

# installs SCRIPT OPTION...: in a fresh project. Prints the version, and `ran` if its script did.
installs() {
    rm -rf node_modules ran ./*lock*
    put package.json '{}'
    sbx -a "$HOST" "${@:2}" -c "$1 --registry http://$HOST twice" >&2
    { jq -r .version node_modules/twice/package.json && ls ran 2>/dev/null; } | xargs
}

NPM='npm install --no-audit --no-update-notifier'

@test "npm runs no script and takes no new release if ~/.npmrc says so, with or without a profile" {
    publish_npm "$WWW" "http://$HOST"
    put ~/.npmrc "registry=http://$HOST" "//$HOST/:_authToken=hunter2"
    same "$(installs "$NPM")" "2.0.0 ran"
    printf 'ignore-scripts = true ; hunter2\r\nbefore=2021-01-01\r\n' >>~/.npmrc
    same "$(installs "$NPM")" 1.0.0
    same "$(installs "$NPM" -p node)" 1.0.0
    run -1 sbx -p node grep hunter2 ~/.npmrc
}

@test "a variable beats the project's file and the user's file does not, as outside" {
    put .npmrc ignore-scripts=false
    put ~/.npmrc ignore-scripts=true
    same "$(sbx npm config get ignore-scripts)" false
    export NPM_CONFIG_IGNORE_SCRIPTS=true npm_config__authToken=hunter2
    same "$(sbx npm config get ignore-scripts)" true
    same "$(sbx -p mcp-server env | grep -i ^npm_)" NPM_CONFIG_IGNORE_SCRIPTS=true
    run -1 sbx --drop-env 'NPM_*' printenv NPM_CONFIG_IGNORE_SCRIPTS
    same "$(sbx -e NPM_CONFIG_IGNORE_SCRIPTS=false printenv NPM_CONFIG_IGNORE_SCRIPTS)" false
}

@test "settings come from wherever the user keeps npm's files, and a private scope stays private" {
    unset NPM_CONFIG_GLOBALCONFIG
    put ~/global/etc/npmrc allow-git=none
    put "$OUTSIDE/npmrc" 'prefix=~/global' 'min-release-age=${DAYS}' 'min-release-age-exclude[]=a' \
        'min-release-age-exclude[]=b' '@corp:registry=https://me:hunter2@corp.test/'
    same "$(DAYS=7 npm_config_userconfig=$OUTSIDE/npmrc sbx cat ~/.npmrc | xargs)" \
        "allow-git=none min-release-age=7 min-release-age-exclude[]=a min-release-age-exclude[]=b @corp:registry=https://corp.test/"
}

@test "the global file of a Node installation keeps its settings and loses its token" {
    local node
    for node in ~/.nvm/versions/node/v22.1.0 ~/apps/node; do
        mkdir -p "$node"/{bin,lib/node_modules}
        put "$node/etc/npmrc" ignore-scripts=true //a.test/:_authToken=hunter2
        same "$(PATH=$node/bin:$PATH sbx cat "$node/etc/npmrc" | xargs)" \
            "ignore-scripts=true //a.test/:_authToken=masked"
    done
}

@test "pnpm waits for a release's age, and builds what the user's list names" {
    use_conda_package "$SBX_PNPM"
    publish_npm "$WWW" "http://$HOST"
    same "$(installs 'pnpm add')" 2.0.0
    put ~/.config/pnpm/rc minimum-release-age=1440 'only-built-dependencies[]=twice'
    same "$(installs 'pnpm add')" "1.0.0 ran"
}

@test "uv leaves out what is newer than the user's date, and wants hashes if told to" {
    use_conda_package "$SBX_UV"
    publish_wheel "$WWW"
    export PIP_INDEX_URL=http://$HOST/simple
    local install=(uv pip install -t /tmp/lib twice)
    sbx -p python "${install[@]}"
    put ~/.config/uv/uv.toml 'exclude-newer = "2019-01-01"'
    run -1 sbx -p python "${install[@]}"
    has "$output" exclude-newer
    put ~/.config/uv/uv.toml '[pip]' 'require-hashes = true'
    run ! sbx -a "$HOST" "${install[@]}" --index-url "$PIP_INDEX_URL"
    has "$output" require-hashes
    rm ~/.config/uv/uv.toml
    UV_EXCLUDE_NEWER=2019-01-01 run -1 sbx -p python "${install[@]}"
    has "$output" exclude-newer
}

@test "an index of uv's that is meant for named packages supplies no other" {
    use_conda_package "$SBX_UV"
    publish_wheel "$WWW/few"
    export PIP_INDEX_URL=http://$HOST/simple
    put ~/.config/uv/uv.toml '[[index]]' 'name = "few"' "url = 'http://$HOST/few/simple'"
    sbx -p python uv pip install -t /tmp/lib twice
    echo 'explicit = true' >>~/.config/uv/uv.toml
    run -1 sbx -p python uv pip install -t /tmp/lib twice
    has "$output" "not found in the package registry"
}

@test "pip wants hashes if either of its files or a variable says so" {
    publish_wheel "$WWW"
    export PIP_INDEX_URL=http://$HOST/simple
    local install=(-p python /usr/bin/python3 -m pip install -q -t /tmp/lib twice)
    put ~/.pip/pip.conf '[install]' 'only-binary = :all:' 'require-hashes = false'
    sbx "${install[@]}"
    put ~/.config/pip/pip.conf '[install]' 'require_hashes: true'
    run -1 sbx "${install[@]}"
    has "$output" --require-hashes
    same "$(PIP_ONLY_BINARY=a PIP_PASSWORD=hunter2 sbx env | grep ^PIP_)" PIP_ONLY_BINARY=a
}

@test "a file of constraints that the step cannot read stops pip, and the grant is named" {
    needs --explain
    publish_wheel "$WWW"
    put ~/constraints.txt 'twice==1'
    export PIP_INDEX_URL=http://$HOST/simple PIP_CONSTRAINT=~/constraints.txt
    local install=(-p python /usr/bin/python3 -m pip install -q -t /tmp/lib twice)
    run -1 sbx --explain "${install[@]}"
    has "$output" "--read $HOME/constraints.txt"
    sbx --read ~/constraints.txt "${install[@]}"
}

@test "Go keeps its checksum database, its private paths and -mod, and no other flag" {
    go env -w GOSUMDB=sum.corp.test GOPRIVATE=corp.test GOVCS='*:off' GOFLAGS='-tags=hunter2 -mod=readonly'
    local read=(go env GOSUMDB GOPRIVATE GOVCS GOFLAGS)
    same "$(sbx "${read[@]}" | xargs)" "sum.corp.test corp.test *:off -mod=readonly"
    same "$(sbx -p go "${read[@]}" | xargs)" "sum.corp.test corp.test *:off -mod=readonly"
    same "$(GOVCS=public:git GOFLAGS='-mod=vendor -x' sbx go env GOVCS GOFLAGS | xargs)" "public:git -mod=vendor"
}

@test "TOML settings come whole however they are written, and what is beside them does not" {
    put ~/.bunfig.toml $'\xef\xbb\xbf[install] # hunter2' 'note = """' 'exact = "hunter2"' '"""' \
        'minimumReleaseAgeExcludes = [' '  "a#]", # hunter2' ']' \
        'security = { token = "hunter2", scanner = "b" }' '[install.scopes]' 'exact = "hunter2"'
    same "$(sbx cat ~/.bunfig.toml)" \
        $'install.minimumReleaseAgeExcludes = [\n  "a#]", \n]\ninstall.security.scanner = "b"'
    export CARGO_HOME=~/cargo
    put ~/cargo/config.toml '[registry]' 'token = "hunter2"' 'global-min-publish-age = "3 days"' \
        '[alias]' 'v = "version"'
    same "$(sbx cat ~/cargo/config.toml)" $'registry.global-min-publish-age = "3 days"\n[alias]\nv = "version"'
}

@test "YAML settings come whole, in lines or in braces" {
    put ~/.yarnrc.yml 'npmAuthToken: hunter2' 'enableScripts: false # hunter2' 'npmPreapprovedPackages:' \
        '- "@corp/*"' 'npmScopes:' '  corp:' '    npmAuthToken: hunter2' 'npmMinimalAgeGate: 3d'
    same "$(sbx cat ~/.yarnrc.yml)" \
        $'enableScripts: false\nnpmPreapprovedPackages:\n- "@corp/*"\nnpmMinimalAgeGate: 3d'
    put ~/.yarnrc.yml '{"enableScripts": false, "npmAuthToken": "hunter2",' '"npmPreapprovedPackages": [' '"a"]}'
    same "$(sbx cat ~/.yarnrc.yml)" $'"enableScripts": false\n"npmPreapprovedPackages": [ "a"]'
}

@test "settings come through a linked folder, and a grant of a linked file shows that file" {
    not_under_landlock "the test's ~/.config chooses that back end"
    not_under_gvisor "the test's ~/.config chooses that back end"
    put "$OUTSIDE/config/go/env" GOVCS=public:off
    put "$OUTSIDE/config/mise/config.toml" '[tools]' 'node = "20"'
    put ~/dotfiles/npmrc ignore-scripts=true color=false
    ln -s "$OUTSIDE/config" ~/.config
    ln -s dotfiles/npmrc ~/.npmrc
    same "$(sbx cat ~/.config/go/env ~/.npmrc | xargs)" "GOVCS=public:off ignore-scripts=true"
    sbx --read ~/.npmrc grep color ~/.npmrc
}

@test "a box follows the user's settings from step to step" {
    run -1 sbx -b one cat ~/.npmrc
    put ~/.npmrc ignore-scripts=true
    same "$(sbx -b one cat ~/.npmrc)" ignore-scripts=true
}

@test "the URL of pip's constraints comes without its login and its token" {
    put ~/.config/pip/pip.conf '[install]' 'constraint = https://me:hunter2@a.test/Zq3hunter2XyW8vT/c.txt'
    same "$(sbx tail -1 ~/.pip/pip.conf)" "constraint = https://a.test/masked/c.txt"
}

@test "a project's file that a variable names is parsed in a confined child, and the user's is not" {
    put settings ignore-scripts=true
    put ~/.npmrc ignore-scripts=true
    strace -f -e trace=prctl -o "$OUTSIDE/trace" sbx policy show >/dev/null
    run -1 grep PR_SET_SECCOMP "$OUTSIDE/trace"
    rm ~/.npmrc
    export NPM_CONFIG_USERCONFIG=$PWD/settings
    strace -f -e trace=prctl -o "$OUTSIDE/trace" sbx policy show >/dev/null
    grep -q PR_SET_SECCOMP "$OUTSIDE/trace"
    same "$(sbx cat ~/.npmrc)" ignore-scripts=true
}
