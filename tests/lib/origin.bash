# Adds to lib/network.bash the servers on which secrets and request rules are tested.
#
#   example.test:8443, :8081    tools/origin.py, with TLS and without
#   example.test:8444, :8445    the same, with a certificate from no known CA, and for another name
#   example.test:8446, :8447    the same, with no certificate, and with one signed by SHA-1
#   example.test:8082           takes connections, and reads nothing
#   github.com:443              git's own server, which takes a push only with $VALUE as the password
# shellcheck shell=bash
# shellcheck disable=SC2034  # Tests read these.

export VALUE=tok_4F9d2c7e1b8a6035/real+value
ORIGIN=https://example.test:8443

origin_servers() {
    local key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2)
    openssl req -x509 "${key[@]}" -subj /CN=impostor -keyout impostor.key -out impostor.pem \
        -addext subjectAltName=DNS:example.test
    openssl req -x509 "${key[@]}" -subj /CN=github -CA ca.pem -CAkey ca.key -keyout github.key \
        -out github.pem -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:github.com
    openssl req -x509 "${key[@]}" -subj /CN=weak -CA ca.pem -CAkey ca.key -sha1 -keyout weak.key \
        -out weak.pem -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:example.test
    echo '198.51.100.3 github.com' >>hosts
    echo "me:{PLAIN}$VALUE" >logins
    /usr/bin/python3 "$SOURCE/tests/tools/origin.py" "$VALUE" &
    local git
    git="include $SBX_UNPACKED/etc/nginx/fastcgi_params;
        fastcgi_param SCRIPT_FILENAME $(git --exec-path)/git-http-backend;
        fastcgi_param GIT_PROJECT_ROOT $WORLD/www; fastcgi_param GIT_HTTP_EXPORT_ALL 1;
        fastcgi_param PATH_INFO \$uri; fastcgi_pass unix:git.socket;"
    world_nginx github "listen 198.51.100.3:443 ssl;
        ssl_certificate $WORLD/github.pem; ssl_certificate_key $WORLD/github.key;
        location ~ receive-pack { auth_basic git; auth_basic_user_file $WORLD/logins; $git }
        location ~ \\.git/ { $git }"
}

origin_start() {
    world_start origin_servers
    eventually test -e "$WORLD/origin-ready" -a -e "$WORLD/github.pid"
}

# After common_setup. The caller trusts the test CA, and has the value as $TOKEN.
origin_setup() {
    world_prefix
    cp "$WORLD/ca.pem" "$OUTSIDE"
    export SSL_CERT_FILE=$OUTSIDE/ca.pem TOKEN=$VALUE
    : >"$WORLD/received"
}

# Makes https://github.com/me/NAME.git, and here a repository with one commit for it.
origin_repository() {
    git init -q --bare -b main "$WORLD/www/me/$1.git"
    git -C "$WORLD/www/me/$1.git" config http.receivepack true
    git init -q -b main
    git -c user.name=me -c user.email=me@example.test commit -q --allow-empty -m first
}

# step ARGUMENT...: runs sbx on "the host".
step() {
    run --separate-stderr on_host sbx --time "$((20 * ${SBX_PATIENCE:-1}))" "$@"
}

# The method and path of each request that has reached tools/origin.py.
received() {
    jq -r '"\(.[0]) \(.[1])"' "$WORLD/received"
}
