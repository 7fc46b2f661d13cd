# Hosts for one command, each in a network namespace of its own, with no link to the machine's.
# They are made without root, and end with the command.
# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154

# cluster_host NUMBER NAME SERVER: on a link of its own, with $OUTSIDE/NAME for a home folder.
cluster_host() {
    local address=198.51.100.$((4 * $1 + 2)) near=198.51.100.$((4 * $1 + 1)) home=$OUTSIDE/$2
    mkdir "$home"
    echo "user:*:1000:1000::$home:/bin/sh" >"$home/passwd"
    HOME=$home unshare --net --mount sh -ec '
        mount --bind ~/passwd /etc/passwd
        touch ~/exists
        until ip link show far; do sleep 0.01; done
        ip address add "$1/30" dev far
        ip link set far up
        eval "$2"' sh "$address" "$3" >"$home/log" 2>&1 &
    local host=$!
    eventually test -e "$home/exists"
    ip link add "near$1" type veth peer name far netns $host
    ip address add "$near/30" dev "near$1"
    ip link set "near$1" up
    echo "$address $2" >>"$OUTSIDE/hosts"
    eventually grep -q ' 0A ' "/proc/$host/net/tcp" "/proc/$host/net/tcp6"
}

cluster_inside() {
    local name number=0
    for name in $1; do
        cluster_host $((++number)) "$name" "$2"
    done
    echo "user:*:1000:1000::$HOME:/bin/sh" >"$OUTSIDE/passwd"
    mount --bind "$OUTSIDE/passwd" /etc/passwd
    mount --bind "$OUTSIDE/hosts" /etc/hosts
    [[ ! -d /run/nscd ]] || mount -t tmpfs none /run/nscd
    setpriv --inh-caps -all --ambient-caps -all "${@:3}"
}

# with_hosts 'NAME...' SERVER COMMAND...: SERVER is a line of shell that listens on each host.
with_hosts() {
    OUTSIDE=$OUTSIDE unshare --map-user=1000 --map-group=1000 --keep-caps --net --mount --pid \
        --kill-child --mount-proc bash -ec \
        "$(declare -f eventually cluster_host cluster_inside); cluster_inside \"\$@\"" bash "$@"
}

# with_ssh_hosts NAME NAME COMMAND...: both let the user in. There and here, PATH has the build,
# GNU parallel and rsync.
with_ssh_hosts() {
    local PATH=$PATH:$SBX_UNPACKED/usr/bin
    mkdir -m 700 ~/.ssh
    ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519
    ssh-keygen -qt ed25519 -N '' -f "$OUTSIDE/host-key"
    echo "$1,$2 $(<"$OUTSIDE/host-key.pub")" >~/.ssh/known_hosts
    printf '%s\n' "HostKey $OUTSIDE/host-key" "AuthorizedKeysFile $HOME/.ssh/id_ed25519.pub" \
        'StrictModes no' 'PidFile none' 'KexAlgorithms curve25519-sha256' \
        "SetEnv PATH=$PATH ASAN_OPTIONS=${ASAN_OPTIONS:-}" >"$OUTSIDE/sshd.conf"
    with_hosts "$1 $2" 'exec "$SBX_UNPACKED/usr/sbin/sshd" -De -f "$OUTSIDE/sshd.conf"' "${@:3}"
}
