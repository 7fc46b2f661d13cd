#!/usr/bin/env bats
# Tools that download a part of themselves on first use, under the profile that sbx setup proposes.
# A server in the test network has the names and the redirects of their real hosts.
# shellcheck disable=SC2016  # the strings are for nginx and for the shell inside

load lib/common
load lib/network
load lib/packages

download_servers() {
    local names=(services.gradle.org github.com release-assets.githubusercontent.com nodejs.org)
    local alternatives=("${names[@]/#/DNS:}")
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 \
        -subj /CN=downloads -CA ca.pem -CAkey ca.key -keyout downloads.key -out downloads.pem \
        -addext basicConstraints=CA:FALSE -addext "subjectAltName=$(IFS=, && echo "${alternatives[*]}")"
    mount --bind ca.pem /etc/ssl/certs/ca-certificates.crt
    if command -v keytool; then
        keytool -importcert -noprompt -file ca.pem -storetype jks -keystore cacerts -storepass changeit
        mount --bind cacerts /etc/ssl/certs/java/cacerts
    fi
    echo "198.51.100.3 ${names[*]}" >>hosts
    world_nginx downloads "listen 198.51.100.3:443 ssl; root $WORLD/www/\$host;
        ssl_certificate $WORLD/downloads.pem; ssl_certificate_key $WORLD/downloads.key;
        location ~ ^/distributions/(gradle-(.*)-bin.zip) {
            return 307 https://github.com/gradle/gradle-distributions/releases/download/v\$2/\$1;
        }
        location /gradle/gradle-distributions/releases/download/ {
            return 302 'https://release-assets.githubusercontent.com/github-production-release-asset/1/a-b?sp=r&se=2030-01-01T00%3A00%3A00Z&rscd=attachment%3B+filename%3Dgradle.zip&sig=a%2Fb%3D';
        }"
}

setup_file() {
    [[ ${SBX_FULL:-} ]] || return 0
    world_start download_servers
    eventually test -e "$WORLD/downloads.pid"
}

teardown_file() { [[ ! ${WORLD_PID:-} ]] || world_stop; }

setup() {
    [[ ${SBX_FULL:-} ]] || skip "needs SBX_FULL, for its time"
    common_setup
    unset "${!npm_@}"
    git init -q
    cp "$WORLD/ca.pem" "$OUTSIDE"
    export NODE_EXTRA_CA_CERTS=$OUTSIDE/ca.pem
    exec </dev/null
}

# wired COMMAND: as Claude Code runs it after `sbx setup`.
wired() {
    on_host sbx setup claude --yes >/dev/null
    on_host ~/.config/sbx/wiring/1/*/claude_shell "$1" 3>&-
}

@test "a first ./gradlew downloads Gradle and builds, and a second downloads nothing" {
    local gradle assets=$WORLD/www/release-assets.githubusercontent.com/github-production-release-asset/1
    gradle=${SBX_GRADLE:-$("$SOURCE/scripts/conda-package" gradle)}
    [[ $gradle ]] || skip "needs gradle, which scripts/conda-package installs"
    gradle=$(dirname "$(dirname "$(realpath "$gradle/bin/gradle")")")
    mkdir -p "$assets"
    jar -c0Mf "$assets/a-b" -C "${gradle%/*}" "${gradle##*/}"
    put settings.gradle
    "$gradle/bin/gradle" -q --no-daemon --offline -g "$OUTSIDE/gradle" wrapper --no-validate-url
    put build.gradle 'plugins { id "java" }'
    put src/main/java/A.java 'class A {}'

    run ! on_host sbx ./gradlew -q compileJava
    has "$output" 'denied network services.gradle.org'
    run -0 wired './gradlew -q compileJava'
    lacks "$output" denied
    [[ -e build/classes/java/main/A.class && ! -e ~/.gradle ]]
    stop_boxes
    rm "$assets/a-b"
    run -0 wired './gradlew --version'
}

@test "node-gyp downloads Node's headers and builds an addon" {
    local version release prefix
    version=$(node -v) release=$WORLD/www/nodejs.org/download/release/$version
    prefix=$(node -p 'path.resolve(process.execPath, "../..")')
    [[ -e $prefix/include/node/node_api.h ]] || skip "needs Node's headers"
    mkdir -p "$release"
    tar -C "$prefix" --transform "s|^|node-$version/|" --exclude=openssl \
        -chzf "$release/node-$version-headers.tar.gz" include/node
    env -C "$release" sha256sum "node-$version-headers.tar.gz" >"$release/SHASUMS256.txt"
    put package.json '{"name": "addon", "version": "1.0.0"}'
    put binding.gyp '{"targets": [{"target_name": "addon", "sources": ["addon.c"]}]}'
    put addon.c '#include <node_api.h>' \
        'NAPI_MODULE_INIT() { napi_create_int32(env, 42, &exports); return exports; }'

    run ! on_host sbx npm install
    has "$output" 'denied network nodejs.org'
    run -0 wired 'npm install --no-audit'
    lacks "$output" denied
    has "$(<"$WORLD/downloads.log")" 'headers.tar.gz HTTP/1.1" 200'
    same "$(wired 'node -p "require(\"./build/Release/addon\")"')" 42
    [[ ! -e ~/.cache/node-gyp ]]
}

@test "Playwright launches the browser in its cache folder, wherever XDG_CACHE_HOME puts that" {
    local playwright=${SBX_PLAYWRIGHT:-$("$SOURCE/scripts/npm-package" playwright --find || true)}
    [[ $playwright && -x /usr/lib/chromium/chromium ]] || skip "needs playwright-core and chromium"
    cp -r "$playwright/node_modules" .
    put playwright.config.js
    put test.js 'require("playwright-core").chromium.launch().then(async (browser) => {' \
        'const page = await browser.newPage(); await page.setContent("<h1>shown</h1>");' \
        'console.log(await page.innerText("h1")); await browser.close(); })'
    run ! node test.js
    local browser
    browser=$(grep -om1 "$HOME/.cache/ms-playwright/[^ ]*" <<<"$output")
    put "$browser" '#!/bin/sh' 'exec /usr/lib/chromium/chromium "$@"'
    chmod +x "$browser"

    run ! sbx node test.js
    has "$output" "Executable doesn't exist"
    run -0 wired 'node test.js'
    same "$output" shown
    mv ~/.cache "$OUTSIDE/cache"
    XDG_CACHE_HOME=$OUTSIDE/cache run -0 sbx -p playwright node test.js
    same "$output" shown
}
