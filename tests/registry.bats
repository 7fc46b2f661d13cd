#!/usr/bin/env bats
# The registry key and the shipped profiles of tools: each real tool against a mirror of the test's.
# shellcheck disable=SC2016,SC2154  # Steps expand their own variables; bats sets stderr.
# shellcheck disable=SC2030,SC2031  # Each test has a PATH of its own.

load lib/common
load lib/network
load lib/packages

MIRROR=http://me:hunter2@example.test

setup_file() { world_start; }
teardown_file() { world_stop; }

setup() {
    common_setup
    world_setup
    unset "${!npm_@}" "${!NPM_@}" "${!PIP_@}" "${!UV_@}" "${!CARGO_@}" "${!GO@}" "${!CONDA@}" "${!MAMBA@}"
    WWW=$WORLD/www
}

# Go makes its downloads read-only.
teardown() {
    common_teardown
    chmod -R u+w "$HOME"
}

allowed() {
    on_host sbx policy show --json "$@" | jq -r '[.rules[] | select(.key == "allow").value] | sort | join(" ")'
}

# works OUTPUT SCRIPT OPTION...: the script fails with no option. With them it ends in OUTPUT,
# is denied nothing, and finds no password in its home folder or its variables.
works() {
    run ! on_host sbx --on-deny kill -c "$2"
    run -0 --separate-stderr on_host sbx -t 30 "${@:3}" -c "$2"
    has "${lines[-1]}" "$1"
    lacks "$stderr" "sbx:"
    run -1 on_host sbx "${@:3}" -c 'env | grep hunter2 || grep -rl hunter2 ~'
}

@test "node: npm installs from the user's registry and a scope's, into a cache of the workspace's" {
    export NPM_CONFIG_GLOBALCONFIG=/dev/null # saves asking npm, which other tests do
    world_publish_package
    jq '.name = "@team/twice" | .versions[].name = .name' "$WWW/twice" >scoped
    install -D scoped "$WWW/team/@team/twice"
    put ~/.npmrc "registry=$MIRROR/" '@team:registry = "http://www.example.test/team/" ; ours' \
        '//example.test/:_authToken=hunter2'
    put package.json '{}'
    works 42 'npm install --fetch-retries=0 --no-audit twice @team/twice &&
        node -p "require(\"twice\")(20) + require(\"@team/twice\")(1)"' -p node
    same "$(allowed -p node)" "example.test nodejs.org www.example.test"
    [[ ! -e ~/.npm/_cacache ]]
    rm -r node_modules
    on_host sbx -p node npm ci --offline
}

@test "npm is asked once, and again when the user's configuration changes" {
    put "$OUTSIDE/bin/npm" '#!/bin/sh' "echo >>$OUTSIDE/asked" \
        'case $* in *registry) echo https://registry.example/ ;; *) echo /nonexistent ;; esac'
    chmod +x "$OUTSIDE/bin/npm"
    PATH=$OUTSIDE/bin:$PATH
    same "$(allowed --registry npm) $(allowed --registry npm)" "registry.example registry.example"
    same "$(wc -l <"$OUTSIDE/asked")" 2
    put ~/.npmrc 'registry=https://${TOKEN}@${WHERE}:8443/'
    same "$(WHERE=a.test TOKEN=x allowed --registry npm)" a.test:8443
    same "$(wc -l <"$OUTSIDE/asked")" 3
    same "$(NPM_CONFIG_REGISTRY=http://b.test allowed --registry npm)" b.test
}

@test "with no setting, the registry is the one that npm itself names" {
    local url
    export NPM_CONFIG_GLOBALCONFIG=/dev/null
    url=$(on_host npm config get registry)
    same "$(allowed --registry npm)" "$(cut -d/ -f3 <<<"$url")"
}

@test "a workspace cannot choose the registry, by a file, a variable or a program" {
    put ~/.npmrc registry=http://example.test
    put .npmrc registry=http://planted.test
    put bin/npm '#!/bin/sh' "touch $OUTSIDE/ran"
    chmod +x bin/npm
    same "$(PATH=$WORK/bin:$PATH allowed -p node)" "example.test nodejs.org"
    [[ ! -e $OUTSIDE/ran ]]
    same "$(npm_execpath=x npm_config_registry=http://planted.test allowed -p node)" "example.test nodejs.org"
    NPM_CONFIG_USERCONFIG=$WORK/.npmrc run -0 allowed -p node
    has "$output" ".npmrc does not choose a registry"
    lacks "$output" planted.test
}

@test "settings that an earlier step could write are parsed in a confined child" {
    local show=(sbx policy show --registry go --registry cargo --registry maven)
    put ~/.config/go/env GOPROXY=http://go.test GOSUMDB=off
    put ~/.cargo/config.toml '[source.crates-io]' 'replace-with = "m"' '[source.m]' 'registry = "http://cargo.test"'
    put ~/.m2/settings.xml '<settings><mirrors><mirror><mirrorOf>*</mirrorOf><url>http://maven.test</url></mirror></mirrors></settings>'
    same "$(parsers_started "${show[@]}")" 0
    sbx --write ~/.config/go --write ~/.cargo --write ~/.m2 true
    for tool in go cargo maven; do
        run -125 parsers_die sbx policy show --registry "$tool"
        has "$output" "cannot tell which registry $tool uses"
        same "$(allowed --registry "$tool")" "$tool.test"
    done
}

@test "a tool that is asked reads nothing of the step's, by a list of paths or by its own file" {
    put "$OUTSIDE/bin/conda" '#!/bin/sh' 'echo "channel_alias: http://${PLUGINS:+with.}example.test"'
    chmod +x "$OUTSIDE/bin/conda"
    PATH=$OUTSIDE/bin:$PATH
    same "$(PLUGINS=/usr/lib:$WORK/lib allowed --registry conda)" example.test
    put ~/.condarc '# mine'
    same "$(PLUGINS=/usr/lib:$OUTSIDE allowed --registry conda)" with.example.test
    run -125 sbx --registry conda --write ~/.condarc true
    has "$output" "a step can write $HOME/.condarc"
}

@test "a URL loses its login, however that is spelled, and keeps an @ in its path" {
    local login
    for login in '' me:hunter2@ hunter2@ me:hunter2/@ me:hun/ter2@ me@corp.test:hunter2@ my.name:hun/ter2@; do
        same "$(GOPROXY=https://${login}a.test/feed@Local/@x sbx --registry go grep GOPROXY ~/.config/go/env)" \
            GOPROXY=https://a.test/feed@Local/@x
    done
}

@test "a token in a URL's path stays outside, and the names of feeds do not" {
    local token name
    for token in Zq3hK9mPw2XyW8vT 1aBcD2-Xk9QmZ7rTu4LpWv8YsN3 0123456789abcdef0123456789abcdef01234567 \
        auth/3f2504e0-4f89-11d3-9a0c-0305e82c3301; do
        export GOPROXY=https://a.test/$token/go
        run -0 sbx --registry go cat ~/.config/go/env
        lacks "$output" "$token"
        has "$output" "masked/go without the token in its path"
        has "$(sbx --registry go --env GOPROXY go env GOPROXY)" "$token"
    done
    for name in ContosoDevOpsNpmFeed libs-release-virtual 3f2504e0-4f89-11d3-9a0c-0305e82c3301 ACME-Go-Proxy-Remote; do
        has "$(GOPROXY=https://a.test/$name sbx --registry go cat ~/.config/go/env)" "$name"
    done
}

@test "the system's settings for package managers show without their passwords, in every profile" {
    ((EUID != 0)) || skip "root's /proc cannot be mounted under bubblewrap"
    local etc=$OUTSIDE/etc opt=$OUTSIDE/opt option
    put "$etc/pip.conf" '[global]' 'require-hashes = true' "index-url = $MIRROR/simple"
    put "$etc/npmrc" '//a.test/:_authToken=hunter2' 'registry=https://a.test/Zq3hunter2XyW8vT/'
    put "$etc/conda/.condarc" 'channels:' '  - https://a.test/t/ab-hunter2-0305e82c3301/ours'
    put "$etc/maven/settings.xml" '<settings><password><![CDATA[hunter2]]></password></settings>'
    put "$etc/apt/auth.conf.d/ours.conf" 'machine a.test login me password hunter2'
    put "$etc/apt/apt.conf.d/01proxy" "Acquire::http::Proxy \"$MIRROR\";"
    put "$etc/apt/sources.list.d/a.sources" "URIs: $MIRROR" 'Signed-By: 0123456789ABCDEF0123456789ABCDEF01234567'
    put "$opt/node/etc/npmrc" _auth=hunter2
    mkdir "$opt/node/bin"
    PATH=$PATH:/opt/node/bin
    local host=(bwrap --dev-bind / / --bind "$etc" /etc --bind "$opt" /opt)
    same "$("${host[@]}" grep -rl hunter2 /etc /opt | wc -l)" 8
    for option in --toolchains={yes,no} --profile=untrusted; do
        same "$("${host[@]}" sbx "$option" -c 'grep -rls hunter2 /etc /opt; echo end')" end
    done
    "${host[@]}" sbx -c 'grep require-hashes /etc/pip.conf && grep 01234567$ /etc/apt/sources.list.d/*'
    "${host[@]}" sbx --read /etc/pip.conf grep hunter2 /etc/pip.conf
}

@test "a Go proxy with neither scheme nor dot is allowed, and loses its login" {
    export GOPROXY=me:hunter2@athens:3000,direct GOSUMDB=off
    same "$(allowed --registry go)" athens:3000
    same "$(sbx --registry go grep GOPROXY ~/.config/go/env)" GOPROXY=https://athens:3000,direct
}

@test "a wrong tool or URL is an error, reset drops a registry, and a live box keeps its own" {
    run -125 sbx --registry nmp true
    has "$output" "did you mean npm?"
    GOPROXY='https://*.test' run -125 sbx -p go true
    has "$output" "cannot tell which registry go uses"
    same "$(allowed -p go -p untrusted)" ""
    sbx -b one --registry go -c 'sleep 20 >/dev/null 2>&1 &'
    sbx -b one --registry go grep -q GOPROXY ~/.config/go/env
    run -125 sbx -b one --registry pip true
    has "$output" 'is live without `registry = pip`'
}

@test "python: pip installs from the user's index" {
    publish_wheel "$WWW"
    put ~/.config/pip/pip.conf '[global]' "index_url: $MIRROR/simple" 'trusted-host = example.test' \
        'extra-index-url =' '    https://a.test/x' '    https://b.test/y'
    same "$(allowed -p python)" "a.test b.test example.test"
    sed -i '/ https:/d' ~/.config/pip/pip.conf
    works 42 '/usr/bin/python3 -m pip install -q --retries 0 -t lib twice &&
        cd lib && python3 -c "import twice; print(twice.answer)"' -p python
    same "$(PIP_INDEX_URL=https://pypi.org/simple allowed -p python)" "files.pythonhosted.org pypi.org"
}

@test "rust: cargo builds from the user's mirror and its download host" {
    publish_crate "$WWW" http://www.example.test
    # As a git repository, which every version of cargo can read.
    publish_repository "$WWW/crates" "$WWW/crates.git"
    install -D "$WWW/crates/config.json" ~/.cargo/registry/index/example.test-0/config.json
    put ~/.cargo/config.toml '[source.crates-io]' 'replace-with = "ours" # for all' '[source]' \
        "ours = { registry = '$MIRROR/crates.git' }" '[registry]' 'token = "hunter2"'
    works 42 'CARGO_NET_RETRY=0 cargo run -q' -p rust
    same "$(allowed -p rust)" "example.test www.example.test"
    same "$(ls ~/.cargo/registry)" index
}

@test "go: go builds from the user's module proxy" {
    publish_module "$WWW/go"
    put ~/.config/go/env "GOPROXY=$MIRROR/go|direct" GOSUMDB=off
    works 42 'go run -mod=mod . 2>&1' -p go
    same "$(allowed -p go)" example.test
    [[ ! -e ~/go ]]
    rm ~/.config/go/env
    same "$(allowed -p go)" "proxy.golang.org sum.golang.org"
}

@test "java: Maven downloads from the user's mirror" {
    local id='<groupId>t</groupId><artifactId>parent</artifactId><version>1</version>'
    put "$WWW/maven/t/parent/1/parent-1.pom" \
        "<project><modelVersion>4.0.0</modelVersion>$id<packaging>pom</packaging></project>"
    put pom.xml "<project><modelVersion>4.0.0</modelVersion><parent>$id<relativePath/></parent>" \
        '<artifactId>a</artifactId></project>'
    put ~/.m2/settings.xml '<?xml version="1.0"?><settings xmlns="x">' \
        '<servers><server><id>ours</id><password>hunter2</password></server></servers>' \
        '<mirrors><!-- <mirror><url>http://old.test</url></mirror> -->' \
        "<mirror><id>ours</id><mirrorOf>*</mirrorOf><url> $MIRROR/maven </url></mirror>" \
        '</mirrors></settings>'
    works parent-1.pom 'MAVEN_OPTS=-XX:TieredStopAtLevel=1 mvn -q -B -Duser.home=$HOME validate &&
        ls ~/.m2/repository/t/*/1/*.pom' -p java
    same "$(allowed --registry maven)" example.test
    [[ ! -e ~/.m2/repository ]]
}

@test "apt reaches its sources, and sees none of their passwords" {
    put "$WWW/apt/Packages" 'Package: twice' 'Version: 42' 'Architecture: all'
    put "$OUTSIDE/apt/sources.list" '# deb http://old.test/ a b' "deb [trusted=yes] $MIRROR/apt ./"
    put "$OUTSIDE/apt/sources.list.d/off.sources" 'Types: deb' 'URIs: http://off.test' 'Suites: ./' 'Enabled: no'
    put "$OUTSIDE/apt/auth.conf" 'machine other.test login me password hunter2'
    ON_HOST+=(unshare --map-current-user --keep-caps --mount sh -c
        'mount --bind "$0" /etc/apt && exec setpriv --ambient-caps -all --inh-caps -all "$@"' "$OUTSIDE/apt")
    on_host() { "${ON_HOST[@]}" "$@"; }
    works 42 'set -- -o Dir::State::Lists=/tmp -o Dir::Cache=/tmp -o Acquire::Retries=0
        apt-get "$@" -qq update; apt-cache "$@" show twice | grep Version' --registry apt
    same "$(allowed --registry apt)" example.test
    on_host sbx --read /etc/apt/sources.list grep -rqs hunter2 /etc/apt
    run -0 on_host sbx -c '! grep -rs hunter2 /etc/apt | grep .'
    run -0 on_host sbx --registry apt -c '! grep -rs hunter2 /etc/apt | grep .'
}

@test "conda's channels are those that the tool names" {
    command -v micromamba || skip "needs micromamba"
    put "$WWW/conda/ours/noarch/repodata.json" '{"packages": {"twice-42-0.tar.bz2":
        {"name": "twice", "version": "42", "build": "0", "build_number": 0, "depends": []}}}'
    put ~/.condarc 'channels: [ours]' 'channel_alias: http://example.test/t/hunter2/conda'
    works 42 'MAMBA_REMOTE_MAX_RETRIES=0 micromamba search --json twice | jq -er ".result.pkgs[0].version"' --registry conda
    same "$(allowed --registry conda)" example.test
    put ~/.condarc 'channels: [http://a.test/x]' 'channel_alias: http://b.test'
    same "$(allowed --registry conda)" "a.test b.test"
}

@test "git knows your ssh hosts and not your keys, and github allows its hosts alone" {
    ssh-keygen -qt ed25519 -N '' -f "$OUTSIDE/key"
    put ~/.ssh/known_hosts "example.test $(cat "$OUTSIDE/key.pub")"
    put ~/.ssh/id_ed25519 hunter2
    git init -q "$WWW/empty.git"
    works example.test 'git clone -q http://example.test/empty.git /tmp/clone 2>&1 &&
        ssh-keygen -F example.test -f ~/.ssh/known_hosts' -p git -a example.test
    run -0 sbx policy why -p github codeload.github.com:443
    run -1 sbx policy why -p github gist.github.com:443
}

@test "every shipped profile is valid and has a line of description" {
    local file name
    for file in "$SOURCE"/profiles/*.ini; do
        name=$(basename "$file" .ini)
        sbx policy check "$file"
        [[ $(sbx policy list | grep "^$name ") =~ \(built\ in\)\ +[A-Za-z].{20,} ]]
    done
}
