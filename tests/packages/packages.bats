#!/usr/bin/env bats
# Each of these compiles sbx afresh, so scripts/test-packages runs them and scripts/test does not.
# shellcheck disable=SC2016,SC2154

load ../lib/common
load ../lib/install

setup() {
    common_setup
    git config --global safe.directory '*'
    ROOT=$OUTSIDE/root
}

# install_from FOLDER [OPTION...]: and then removes the folder
install_from() {
    meson setup "${@:2}" "$1/build" "$1"
    meson install -C "$1/build" --destdir "$ROOT"
    rm -rf "$1"
}

@test "the .deb passes lintian, can be installed, and runs a step with a shipped profile" {
    local deb
    deb=$("$SOURCE/scripts/deb" "$OUTSIDE")
    # Its spelling check takes bytes of machine code for words.
    lintian --display-info --pedantic --fail-on error,warning,info,pedantic \
        --suppress-tags spelling-error-in-binary "$deb"
    has "$(dpkg-deb --field "$deb" Depends)" libssl3
    has "$(apt-get --simulate install "$deb")" "Inst sbx "

    dpkg-deb --extract "$deb" "$ROOT"
    runs_a_step "$ROOT" sbx /usr/bin
    same "$(installed "$ROOT" man -w sbx-profile)" /usr/share/man/man5/sbx-profile.5.gz
    has "$(installed "$ROOT" fish -c 'complete -C "sbx -p untr"')" untrusted
    same "$(installed "$ROOT" zsh -fc 'autoload compinit; compinit -uD; echo $_comps[sbx]')" _sbx
    has "$(<"$ROOT/usr/share/sbx/sbx.apparmor")" '"/usr/bin/sbx"'
}

@test "the tarball is reproducible, builds, and runs a step with a shipped profile" {
    local tarball
    tarball=$("$SOURCE/scripts/tarball" "$OUTSIDE")
    cmp "$tarball" "$("$SOURCE/scripts/tarball" "$OUTSIDE/again")"
    env -C "$OUTSIDE" sha256sum --check "$tarball.sha256"
    tar -C "$OUTSIDE" -xf "$tarball"
    install_from "${tarball%.tar.gz}"
    runs_a_step "$ROOT" sbx /usr/local/bin
}

@test "a clone installs under another name, with no file called sbx, and runs a step" {
    git clone -q "file://$SOURCE" "$OUTSIDE/clone"
    install_from "$OUTSIDE/clone" -Dname=play-pen -Doptimization=0
    runs_a_step "$ROOT" play-pen /usr/local/bin
    same "$(installed "$ROOT" play-pen-sh -c 'echo $SBX')" 1
    same "$(find "$ROOT" -name '*sbx*')" ""
    has "$(installed "$ROOT" man -w play-pen-profile)" /man5/play-pen-profile.5
    export XDG_DATA_DIRS=/usr/local/share:/usr/share
    has "$(installed "$ROOT" fish -c 'complete -C "play-pen -p untr"')" untrusted
    has "$(<"$ROOT/usr/local/share/play-pen/play-pen.apparmor")" '"/usr/local/bin/play-pen"'
}
