#!/usr/bin/env bats
# Real clients trust sbx's authority untold, and all that they trusted before. sbx opens the TLS of
# example.test, and leaves that of www.example.test, whose authority stands for a company's.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/network

PAGE="web at 198.51.100.80"
OPENED=https://example.test
OPAQUE=https://www.example.test
BUNDLE=/etc/ssl/certs/ca-certificates.crt
VARIABLES=(SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO
    PIP_CERT CARGO_HTTP_CAINFO NPM_CONFIG_CAFILE)

setup_file() {
    world_start
    git init -q "$WORLD/www/project.git"
    git -C "$WORLD/www/project.git" -c user.name=Test -c user.email=test@example.test \
        commit -q --allow-empty -m first
}

teardown_file() { world_stop; }

setup() {
    common_setup
    world_setup
    unset "${VARIABLES[@]}" SSL_CERT_DIR
    RULES=(--time 30 --request "GET,POST $OPENED/*" -a www.example.test)
}

# The step is told of no bundle. Only sbx is, to check the server.
plainly() {
    on_host env SSL_CERT_FILE="$WORLD/ca.pem" sbx "${RULES[@]}" --drop-env SSL_CERT_FILE "$@"
}

in_company() {
    on_host env "${VARIABLES[@]/%/=$WORLD/ca.pem}" sbx "${RULES[@]}" "$@"
}

# trusts OUTPUT SCRIPT: of a client that gets its URL as $0.
trusts() {
    run -0 plainly sh -c "$2" "$OPENED"
    same "$output" "$1"
    run -0 in_company sh -ec 'sh -c "$0" "$1" >one & sh -c "$0" "$2"; wait $!; cat one' \
        "$2" "$OPENED" "$OPAQUE"
    same "$output" "$1"$'\n'"$1"
}

@test "the opened host shows another authority than its own, and the other host does not" {
    local curl=(curl -sSf --cacert ca.pem --capath /tmp)
    run -60 plainly "${curl[@]}" "$OPENED"
    same "$(plainly "${curl[@]}" "$OPAQUE")" "$PAGE"
}

@test "the system's bundle gains one certificate, and only when there is an authority" {
    local count=(grep -c BEGIN "$BUNDLE")
    same "$(plainly "${count[@]}")" "$(($("${count[@]}") + 1))"
    same "$(on_host sbx -a example.test "${count[@]}")" "$("${count[@]}")"
    lacks "$(on_host sbx -a example.test env)" NODE_EXTRA_CA_CERTS
}

@test "curl and git trust the authority" {
    trusts "$PAGE" 'curl -sSf "$0"'
    trusts HEAD 'git ls-remote "$0/project.git" HEAD | cut -f2'
}

@test "wget trusts the authority, with no variable to tell it" {
    same "$(plainly env -i wget -qO- "$OPENED")" "$PAGE"
    run -5 plainly wget -qO- "$OPAQUE"
}

@test "wget and git, with GnuTLS, trust the authority for an address too" {
    RULES=(--time 30 --request 'GET,POST https://198.51.100.80/*')
    same "$(plainly wget -qO- https://198.51.100.80)" "$PAGE"
    has "$(plainly git ls-remote https://198.51.100.80/project.git)" HEAD
}

@test "Python's ssl and requests trust the authority" {
    trusts "$PAGE"$'\n'"$PAGE" 'python3 -c "import sys, requests, urllib.request as r
print(r.urlopen(sys.argv[1]).read().decode() + requests.get(sys.argv[1]).text, end=\"\")" "$0"'
}

@test "pip, with the bundle that it came with, trusts the authority" {
    local wheels=(/usr/share/python-wheels/pip-*.whl)
    mkdir -p "$WORLD/www/simple/twice"
    echo '<a href="twice-1.0-py3-none-any.whl">twice</a>' >"$WORLD/www/simple/twice/index.html"
    python3 -m zipfile -e "${wheels[0]}" .
    trusts "twice (1.0)" 'python3 -m pip index versions --retries 0 --disable-pip-version-check \
        -i "$0/simple" twice 2>/dev/null | grep ^twice'
}

@test "Node and npm trust the authority" {
    world_publish_package
    trusts "$PAGE" 'node -e "https.get(process.argv[1], page => page.pipe(process.stdout))" "$0"'
    trusts 1.0.0 'npm view --no-update-notifier --fetch-retries 0 --registry "$0" twice version'
}

@test "Go trusts the authority" {
    mkdir -p "$WORLD/www/example.test/twice/@v"
    echo v1.0.0 >"$WORLD/www/example.test/twice/@v/list"
    echo '{"Version": "v1.0.0"}' >"$WORLD/www/example.test/twice/@v/v1.0.0.info"
    echo 'module example.test/twice' >"$WORLD/www/example.test/twice/@v/v1.0.0.mod"
    trusts "example.test/twice v1.0.0" 'GOPATH=/tmp/go GOSUMDB=off GOPROXY=$0 go list -m example.test/twice@latest'
}

@test "cargo trusts the authority" {
    mkdir -p "$WORLD/www/api/v1"
    echo '{"crates": [], "meta": {"total": 0}}' >"$WORLD/www/api/v1/crates"
    git init -q "$WORLD/www/index.git"
    echo "{\"dl\": \"$OPENED\", \"api\": \"$OPENED\"}" >"$WORLD/www/index.git/config.json"
    git -C "$WORLD/www/index.git" add .
    git -C "$WORLD/www/index.git" -c user.name=Test -c user.email=test@example.test commit -qm first
    trusts found 'CARGO_NET_RETRY=0 cargo search -q --index "$0/index.git" twice && echo found'
}

@test "Java trusts the authority and all that it did before, and says nothing of it" {
    cat >Get.java <<'END'
class Get {
    public static void main(String[] arguments) throws Exception {
        new java.net.URL(arguments[0]).openStream().transferTo(System.out);
    }
}
END
    javac -J-XX:TieredStopAtLevel=1 Get.java
    same "$(plainly java Get "$OPENED" 2>&1)" "$PAGE"
    local list='keytool -J-XX:TieredStopAtLevel=1 -list -cacerts -storepass changeit | grep -c trustedCertEntry'
    same "$(plainly -c "$list")" "$(($(sh -c "$list") + 1))"
}

@test "a JDK of the user's own keeps the authorities of its PKCS #12 store" {
    mkdir -p "$OUTSIDE/jdk/lib/security"
    keytool -J-Dkeystore.pkcs12.{certProtection,mac}Algorithm=NONE -importcert -noprompt \
        -file ca.pem -storetype pkcs12 -keystore "$OUTSIDE/jdk/lib/security/cacerts"
    JAVA_HOME=$OUTSIDE/jdk run -0 plainly keytool -list -v -storepass changeit \
        -keystore "$OUTSIDE/jdk/lib/security/cacerts"
    has "$output" "contains 2 entries"
    has "$output" "CN=test-ca"
}

@test "a git whose settings name conda's bundle trusts the authority" {
    mkdir -p "$OUTSIDE"/conda/{bin,conda-meta,ssl}
    cp ca.pem "$OUTSIDE/conda/ssl/cacert.pem"
    PATH=$PATH:$OUTSIDE/conda/bin trusts HEAD \
        "git -c http.sslCAInfo='$OUTSIDE/conda/ssl/cacert.pem' ls-remote \$0/project.git HEAD | cut -f2"
}

@test "a bundle in the project is left as it is, and a key beside its certificates is not copied" {
    cat "$WORLD/ca.key" >>ca.pem
    run -0 plainly -e CURL_CA_BUNDLE=ca.pem -c "cat ca.pem >seen; curl -sSf $OPENED $OPAQUE; cat \$CURL_CA_BUNDLE"
    has "$output" "$PAGE"$'\n'"$PAGE"
    lacks "$output" PRIVATE
    cmp seen ca.pem
    run -77 plainly -e CURL_CA_BUNDLE=ca.pem --hide ca.pem curl -sSf "$OPAQUE"
}

@test "a step that joins a live box trusts its authority, and a bundle of its own" {
    local get='node -e "https.get(process.argv[1], page => page.pipe(process.stdout))"'
    plainly -b one -c 'sleep 20 &>/dev/null &'
    same "$(on_host sbx -b one -c "$get $OPENED")" "$PAGE"
    run ! on_host sbx -b one -c "$get $OPAQUE"
    same "$(on_host sbx -b one -e NODE_EXTRA_CA_CERTS=ca.pem -c "$get $OPENED; $get $OPAQUE")" \
        "$PAGE"$'\n'"$PAGE"
}
