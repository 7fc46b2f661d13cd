# A small network for a bats file, made without root and with no link to the machine's own.
#
#   "the host", where sbx runs    198.51.100.1   2001:db8::1    nginx on port 8080, loopback too
#     and, from a 6to4 router     2002:c633:6450::1
#   the servers                   198.51.100.80  2001:db8::80   nginx, git, DNS, tools/servers.py
#   drops every packet            198.51.100.2
#
# Call world_start in setup_file and world_stop in teardown_file. Names are in tools/servers.py.
# `world_start FUNCTION` also runs that function among the servers, in the folder $WORLD.
# shellcheck shell=bash

world_certificates() {
    local key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2)
    openssl req -x509 "${key[@]}" -subj /CN=test-ca -keyout ca.key -out ca.pem &&
        openssl req -x509 "${key[@]}" -subj /CN=web -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -keyout web.key -out web.pem \
            -addext 'subjectAltName=DNS:example.test,DNS:*.example.test,IP:198.51.100.80,IP:2001:db8::80'
}

# world_nginx NAME DIRECTIVES: runs a server whose page says NAME and the address that was reached.
world_nginx() {
    local kind temp=
    for kind in client_body proxy fastcgi uwsgi scgi; do
        temp+="${kind}_temp_path $WORLD/$1-$kind; "
    done
    cat >"$1.conf" <<END
daemon off; master_process off; pid $WORLD/$1.pid; error_log stderr; events {}
http {
    $temp access_log $WORLD/$1.log;
    server { $2 location = / { return 200 "$1 at \$server_addr\n"; } }
}
END
    "$SBX_UNPACKED/usr/sbin/nginx" -e stderr -c "$WORLD/$1.conf"
}

world_servers() {
    until ip link show far; do sleep 0.01; done
    ip -batch - <<END
link set lo up
address add 198.51.100.80/24 dev far
address add 198.51.100.3/24 dev far
address add 2001:db8::80/64 dev far nodad
link set far up
END
    "$WORLD_EXTRA" &
    "$SBX_UNPACKED/usr/sbin/fcgiwrap" -s "unix:git.socket" &
    prlimit --nofile="$(ulimit -Hn)" /usr/bin/python3 "$SOURCE/tests/tools/servers.py" &
    world_nginx web "
        listen 198.51.100.80:80; listen 198.51.100.80:443 ssl; listen [2001:db8::80]:443 ssl;
        ssl_certificate $WORLD/web.pem; ssl_certificate_key $WORLD/web.key; root $WORLD/www;
        location ~ \\.git/ {
            include $SBX_UNPACKED/etc/nginx/fastcgi_params;
            fastcgi_param SCRIPT_FILENAME $(git --exec-path)/git-http-backend;
            fastcgi_param GIT_PROJECT_ROOT $WORLD/www;
            fastcgi_param GIT_HTTP_EXPORT_ALL 1;
            fastcgi_param PATH_INFO \$uri;
            fastcgi_pass unix:git.socket;
        }"
}

# The first process of the world's PID namespace, so all else ends with it.
world_host() {
    local file
    echo '198.51.100.80 listed.example.test' >hosts
    printf 'nameserver 198.51.100.80\nsearch corp.test\noptions ndots:5\n' >resolv.conf
    echo 'hosts: files dns' >nsswitch.conf
    { echo "user:x:1000:1000::$WORLD:/bin/sh" && grep -v ':x:1000:' /etc/passwd; } >accounts
    mount --bind accounts /etc/passwd
    for file in hosts resolv.conf nsswitch.conf; do
        mount --bind "$file" "/etc/$file"
    done
    [[ ! -d /run/nscd ]] || mount -t tmpfs none /run/nscd

    unshare --net bash -ec 'touch far-exists; world_servers' &
    until [[ -e far-exists ]]; do sleep 0.01; done
    ip -batch - <<END
link set lo up
link add near type veth peer name far netns $!
address add 198.51.100.1/24 dev near
address add 2001:db8::1/64 dev near nodad
address add 2002:c633:6450::1/128 dev lo
link set near up
neighbour add 198.51.100.2 lladdr 02:00:00:00:00:02 dev near
END
    # These belong to this namespace. A silent address then times out in three seconds.
    echo 1 >/proc/sys/net/ipv4/tcp_syn_retries
    file=/proc/sys/net/ipv4/tcp_syn_linear_timeouts
    [[ ! -e $file ]] || echo 0 >"$file"
    world_nginx host 'listen 8080; listen [2002:c633:6450::1]:8080;'
}

world_is_up() {
    [[ -e $WORLD/servers-ready && -e $WORLD/host.pid && -S $WORLD/git.socket ]] &&
        on_host curl -sfm 1 --noproxy '*' --cacert "$WORLD/ca.pem" -o /dev/null \
            'https://[2001:db8::80]/'
}

# shellcheck disable=SC2120,SC2163  # The argument is optional, and names a function.
world_start() {
    export WORLD=$BATS_FILE_TMPDIR/world WORLD_PID PATH=$PATH:/usr/sbin:/sbin
    mkdir -p "$WORLD/www"
    (
        cd "$WORLD" && world_certificates || exit
        export SOURCE WORLD_EXTRA=${1:-true}
        export -f world_host world_servers world_nginx "$@"
        exec unshare --map-user=1000 --map-group=1000 --keep-caps --net --mount --pid --kill-child \
            bash -ec world_host
    ) >"$WORLD/log" 2>&1 3>&- &
    WORLD_PID=$!
    eventually world_is_up || {
        cat "$WORLD/log" >&2
        return 1
    }
}

world_stop() {
    kill -KILL "$WORLD_PID"
    wait "$WORLD_PID" 2>/dev/null || true
}

# Sets ON_HOST to a prefix that executes a command on "the host", as uid 1000 with no capabilities.
world_prefix() {
    ON_HOST=(nsenter --target "$WORLD_PID" --user --net --mount --preserve-credentials
        env --chdir "$PWD")
}

on_host() {
    world_prefix
    "${ON_HOST[@]}" "$@"
}

# After common_setup: puts the test CA and the client into the workspace.
world_setup() {
    cp "$WORLD/ca.pem" "$SOURCE/tests/tools/tunnel.py" .
    world_prefix
}

# Makes http://example.test an npm registry that has the package in $OUTSIDE/package. If there is
# none, it is one called `twice`.
world_publish_package() {
    local manifest=$OUTSIDE/package/package.json name
    if mkdir "$OUTSIDE/package" 2>/dev/null; then
        echo '{"name": "twice", "version": "1.0.0"}' >"$manifest"
        echo 'module.exports = n => 2 * n' >"$OUTSIDE/package/index.js"
    fi
    name=$(jq -r .name "$manifest")
    tar -C "$OUTSIDE" -czf "$WORLD/www/$name.tgz" package
    jq '{name, "dist-tags": {latest: .version}, versions: {(.version):
        (. + {dist: {tarball: "http://example.test/\(.name).tgz"}})}}' "$manifest" >"$WORLD/www/$name"
}
