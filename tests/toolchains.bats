#!/usr/bin/env bats
# What PATH reaches works with no profile, and what lies beside it stays hidden.
# shellcheck disable=SC2016,SC2030,SC2031  # Scripts expand inside the step; each test has its PATH.

load lib/common

# put FILE TEXT
put() {
    mkdir -p "${1%/*}"
    printf '%s\n' "$2" >"$1"
}

# program FILE SCRIPT
program() {
    put "$1" $'#!/bin/sh\n'"$2"
    chmod +x "$1"
}

secrets() {
    local file
    for file; do put "$file" token=SECRET; done
}

# Reads all that the step sees of the test's folders.
no_secret_shows() {
    same "$(sbx -c 'grep -rlsxE "(token=)?SECRET" "$0"; true' "$SCRATCH")" ""
}

@test "each version manager runs its programs, read-only and without its secrets" {
    secrets ~/{.npmrc,.condarc,.ssh/id,.m2/settings.xml,.cargo/credentials.toml,notes.txt} \
        ~/.nvm/versions/node/v20.1.0/etc/npmrc ~/.pyenv/versions/3.12.1/pip.conf \
        ~/miniconda3/{.condarc,pkgs/urls.txt,envs/ml/conda-meta/state,conda-meta/state} \
        ~/.asdf/installs/nodejs/20/etc/npmrc ~/brew/{etc/npmrc,var/db} ~/.sdkman/etc/config
    export HOMEBREW_PREFIX=~/brew
    local entry needs
    while read -r entry needs; do
        put ~/"$needs" "$entry"
        program ~/"$entry/tool" "cat ~/$needs && ! touch ~/$needs 2>/dev/null"
        run -127 sbx -e PATH=~/"$entry" tool
        same "$(PATH=~/$entry:$PATH sbx tool)" "$entry"
        PATH=~/$entry:$PATH no_secret_shows
    done <<'END'
.nvm/versions/node/v20.1.0/bin .nvm/versions/node/v20.1.0/lib/node_modules/x
.pyenv/shims .pyenv/versions/3.12.1/lib/x
.cargo/bin .rustup/toolchains/stable/lib/x
miniconda3/condabin miniconda3/lib/x
miniconda3/envs/ml/bin miniconda3/envs/ml/ssl/x
.local/share/mise/shims .local/share/mise/installs/node/x
.asdf/shims .tool-versions
.sdkman/candidates/java/17/bin .sdkman/candidates/java/17/lib/x
brew/bin brew/Cellar/tool/x
sdk/go/bin sdk/go/pkg/tool/x
apps/cmake-3.29.0/bin apps/cmake-3.29.0/share/x
END
}

@test "a Nix profile works through its links" {
    ((EUID != 0)) || skip "root's /proc cannot be mounted under bubblewrap"
    program "$OUTSIDE/nix/store/abc-env/bin/tool" 'cat /nix/store/def-data/x'
    put "$OUTSIDE/nix/store/def-data/x" stored
    mkdir -p ~/.local/state/nix
    ln -s /nix/store/abc-env ~/.local/state/nix/profile
    ln -s ~/.local/state/nix/profile ~/.nix-profile
    local host=(bwrap) folder
    for folder in /usr /etc /bin /lib /lib64 /proc /sys /dev "$BUILD" "$SCRATCH"; do
        host+=(--dev-bind-try "$folder" "$folder")
    done
    same "$(PATH=~/.nix-profile/bin:$PATH "${host[@]}" --bind "$OUTSIDE/nix" /nix sbx tool)" stored
}

@test "links and scripts in ~/.local/bin find their environments and the user's packages" {
    local venv=~/.local/share/pipx/venvs/app version
    version=$(python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    put ~/base/lib/data base
    program ~/base/bin/python3-config true
    cp "$(readlink -f /usr/bin/python3)" ~/base/bin/python3
    ~/base/bin/python3 -m venv --without-pip "$venv"
    put "$venv/lib/python$version/site-packages/app.py" 'print("app")'
    put "$venv/bin/app" "#!$venv/bin/python"$'\nimport app'
    put ~/.local/lib/python"$version"/site-packages/mine.py 'print("mine")'
    put ~/.local/bin/mine $'#!/usr/bin/python3\nimport mine'
    cp "$venv/bin/app" ~/.local/bin/copied
    chmod +x "$venv/bin/app" ~/.local/bin/*
    ln -s "$venv/bin/app" ~/.local/bin/app
    program ~/src/other/run.sh 'echo linked'
    ln -s ~/src/other/run.sh ~/.local/bin/linked
    secrets ~/src/other/.env ~/.local/share/app/token "$venv/pip.conf" ~/.ssh/id
    chmod +x ~/.ssh/id
    ln -s ~/.ssh/id ~/.local/bin/key
    ln -s ~ ~/.local/bin/home
    ln -s loop ~/.local/bin/loop
    PATH=~/.local/bin:$PATH
    same "$(sbx -c 'app; copied; mine; linked; cat ~/base/lib/data')" $'app\napp\nmine\nlinked\nbase'
    no_secret_shows
}

@test "a PATH entry shows programs, and never the home folder, a project or /tmp" {
    secrets ~/{notes,.ssh/id,.config/app/token,other/lib/code,other/.env,loose/data} "$OUTSIDE/data"
    program ~/at-home 'echo 1'
    program ~/other/bin/in-project 'echo 2'
    program ~/loose/loose 'echo 3'
    program ~/bin/mine 'echo 4'
    touch ~/pyvenv.cfg
    secrets ~/lib/code
    PATH=$PATH:~:~/other/bin:~/loose:~/bin:~/.ssh:~/.config:~/bin/..:$SCRATCH:$OUTSIDE:/:/proc:/dev:~/notes:/absent:relative:
    same "$(sbx -c 'at-home; in-project; loose; mine')" $'1\n2\n3\n4'
    JAVA_HOME=~ CARGO_HOME=~ PYENV_ROOT=$SCRATCH RUSTUP_HOME=~/.ssh no_secret_shows
}

@test "of a bin folder only the programs show, also after the user adds to it" {
    secrets ~/bin/{.env,notes.txt,deploy.pem,old/token} ~/.local/bin/.env ~/.local/lib/app/token
    chmod -R +x ~/bin
    program ~/bin/mine 'echo mine'
    cp /usr/bin/id ~/bin/binary
    ln -s /usr/bin/echo ~/bin/say
    ln -s notes.txt ~/bin/todo
    put ~/.local/lib/libmine.so.1 library
    PATH=~/bin:~/.local/bin:$PATH
    same "$(sbx -c 'mine; binary -u; say hi; cat ~/.local/lib/*')" $'mine\n'"$UID"$'\nhi\nlibrary'
    no_secret_shows
    run -1 sbx touch ~/bin/new
    same "$(sbx -r ~/bin cat ~/bin/.env)" token=SECRET

    start sbx -c 'touch began; until [ -e saved ]; do sleep 0.02; done; ls -A ~/bin >listed'
    eventually test -e began
    secrets ~/bin/later
    touch saved
    wait "$PID"
    same "$(xargs <listed)" "binary mine say todo"
}

@test "an installation's bin folder shows without its dotenv and key files" {
    secrets ~/.cargo/bin/{.env,deploy.pem} ~/envs/app/bin/{prod.env,id_rsa}
    touch ~/envs/app/pyvenv.cfg
    put ~/envs/app/bin/activate 'echo active'
    program ~/.cargo/bin/show.key 'echo ran'
    ln -s envs/app ~/linked
    PATH=~/.cargo/bin:~/linked/bin:$PATH
    same "$(sbx -c 'show.key; . ~/linked/bin/activate')" $'ran\nactive'
    no_secret_shows
    same "$(sbx -r ~/.cargo/bin/.env cat ~/.cargo/bin/.env)" token=SECRET
}

@test "a program that needs a file beside it is told which grant it lacks" {
    needs --explain
    put ~/bin/words.sh 'echo hello'
    program ~/bin/greet '. "${0%/*}/words.sh"'
    PATH=~/bin:$PATH
    run ! sbx --explain greet
    has "$output" "--read $HOME/bin"
    same "$(sbx --read ~/bin/words.sh greet)" hello
}

@test "each of hundreds of programs in a folder runs" {
    mkdir ~/bin
    printf '#!/bin/sh\necho "${0##*/}"\n' | tee ~/bin/tool{1..300} >/dev/null
    chmod +x ~/bin/*
    same "$(PATH=~/bin:$PATH sbx -c 'ls ~/bin | wc -l; tool1; tool300')" $'300\ntool1\ntool300'
}

@test "a toolchain yields to the workspace, a rule, a hide and its switch" {
    program ~/.pyenv/shims/tool 'echo ran'
    program bin/local 'echo local'
    PATH=~/.pyenv/shims:$WORK/bin:$PATH
    sbx -c 'tool && touch bin/new'
    sbx -w ~/.pyenv touch ~/.pyenv/shims/new
    run -127 sbx --workspace-mode none local
    run -127 sbx --toolchains=no tool
    run -127 sbx --hide ~/.pyenv tool
    run -127 sbx --hide ~ -C "$OUTSIDE" tool
    run -126 sbx --hide ~/.pyenv/shims/tool tool
    mkdir -p ~/.cargo/registry/src
    run -1 sbx -r ~/.cargo touch ~/.cargo/registry/src/new
    run -1 sbx --hide ~/.cargo test -e ~/.cargo/registry/src
    sbx touch ~/.cargo/registry/src/new
}

@test "what a step plants on PATH does not widen a later run" {
    program ~/private-1.0/bin/python3 SECRET
    secrets ~/private-1.0/lib/data ~/other/lib/code
    mkdir -p ~/other/{bin,.venv/bin} ~/.local/bin
    local plant='ln -s ~/private-1.0/bin/python3 "$0/bin/link"; ln -s ~/private-1.0/bin "$0/sbin"
        echo "#!$HOME/private-1.0/bin/python3" >"$0/bin/script"; chmod +x "$0/bin/script"
        echo "home = $HOME/private-1.0/bin" | tee "$0/pyvenv.cfg" "$0/.venv/pyvenv.cfg"'
    mkdir -p bin .venv/bin
    sbx -c "$plant" "$WORK"
    sbx -w ~/other -c "$plant" ~/other
    ln -s ~/other/bin/script ~/.local/bin/script
    put ~/.local/bin/through "#!$HOME/other/sbin/python3"
    secrets ~/third/lib/code
    mkdir ~/third/bin
    sbx -w ~/third/bin touch ~/third/bin/python3-config
    PATH=$PATH:~/third/bin
    PATH=$PATH:$WORK/bin:$WORK/sbin:$WORK/.venv/bin:~/other/bin:~/other/sbin:~/.local/bin
    VIRTUAL_ENV=~/other/.venv no_secret_shows
    # The same link is followed where only the user can have made it.
    ln -s ~/private-1.0/bin/python3 ~/.local/bin/link
    same "$(sbx cat ~/private-1.0/lib/data)" token=SECRET
}

@test "mise's versions and cargo's mirrors come along without their tokens" {
    put ~/.config/mise/config.toml $'[env]\nA = "SECRET"\n[tools]\n# SECRET\nnode = "20"'
    put ~/.cargo/config.toml '[source.crates-io]
replace-with = "mirror"
[registries.a]
token = "SECRET"
[source.b]
registry = "https://me:SECRET@b.example"'
    same "$(sbx cat ~/.config/mise/config.toml)" $'[tools]\nnode = "20"'
    same "$(sbx cat ~/.cargo/config.toml)" $'[source.crates-io]\nreplace-with = "mirror"'
    run -1 sbx --hide ~/.cargo/config.toml cat ~/.cargo/config.toml
}

@test "names, time zone, locale, certificates and the package database are as outside" {
    put "$OUTSIDE/ca.pem" certificate
    local script='id -un; id -gn; date -d @0; locale charmap; cat "$SSL_CERT_FILE"
        cat /etc/ssl/certs/* | cksum; dpkg-query -W bash'
    export TZ=Asia/Tokyo LC_ALL=C.UTF-8 SSL_CERT_FILE=$OUTSIDE/ca.pem
    same "$(sbx -c "$script")" "$(bash -c "$script")"
}

@test "ssh reads the system's included files, though root's look foreign" {
    ((EUID != 0)) || skip "root's files are its own"
    # Any of root's files will do that ssh can parse.
    local file
    file=$(find /usr/lib /etc -type f -empty -user root -perm 644 -print -quit 2>/dev/null || true)
    local host=(bwrap --dev-bind / / --tmpfs /etc/ssh/ssh_config.d --ro-bind "$file" /etc/ssh/ssh_config.d/x.conf)
    run -255 "${host[@]}" ssh -G localhost
    has "$output" "Bad owner"
    run -0 "${host[@]}" sbx ssh -G localhost
}

# bats test_tags=containment
@test "tar extracts another user's files for a root caller" {
    only_as_root
    echo text >file
    tar --owner 1234 -cf files.tar file
    rm file
    sbx -c 'tar -xf files.tar && tar -cf again.tar file'
    same "$(cat file)" text
}

@test "gcc builds and tests a project with make -j" {
    put ./main.c $'int twice(int);\nint main(void) { return twice(2) != 4; }'
    put ./twice.c 'int twice(int n) { return 2 * n; }'
    put ./Makefile $'check: main\n\t./main && echo passed\nmain: main.o twice.o'
    same "$(sbx make -s -j4)" passed
}

@test "npm installs from a cache that is granted, and tests a project" {
    put "$OUTSIDE/package/package.json" '{"name": "twice", "version": "1.0.0"}'
    put "$OUTSIDE/package/index.js" 'module.exports = n => 2 * n'
    tar -C "$OUTSIDE" -czf "$OUTSIDE/twice.tgz" package
    npm cache add --offline "$OUTSIDE/twice.tgz"
    local url=http://localhost:1/twice.tgz sum
    sum=sha512-$(openssl dgst -sha512 -binary "$OUTSIDE/twice.tgz" | base64 -w0)
    put ./package.json '{"dependencies": {"twice": "1.0.0"}, "scripts": {"test": "node test.js"}}'
    put ./package-lock.json '{"lockfileVersion": 3, "packages": {"": {"dependencies": {"twice": "1.0.0"}},
        "node_modules/twice": {"version": "1.0.0", "resolved": "'$url'", "integrity": "'"$sum"'"}}}'
    put ./test.js 'console.log(require("twice")(21))'
    run ! sbx npm ci --offline
    same "$(sbx --scratch ~/.npm -c 'npm ci --offline --silent && npm test --silent')" 42
}

@test "cargo builds and tests a project whose dependency was fetched before" {
    put "$OUTSIDE/twice/Cargo.toml" $'[package]\nname = "twice"\nversion = "1.0.0"'
    put "$OUTSIDE/twice/src/lib.rs" 'pub fn twice(n: u8) -> u8 { 2 * n }'
    git -C "$OUTSIDE/twice" init -q
    git -C "$OUTSIDE/twice" add -A
    git -C "$OUTSIDE/twice" -c user.name=T -c user.email=t@example.com commit -qm twice
    put ./Cargo.toml $'[package]\nname = "app"\nversion = "1.0.0"\n[dependencies]\n'"twice.git = 'file://$OUTSIDE/twice'"
    put src/main.rs 'fn main() {} #[test] fn doubles() { assert_eq!(twice::twice(2), 4) }'
    cargo fetch
    rm -r ~/.cargo/git/checkouts
    run ! sbx --toolchains=no cargo test --offline
    run -0 sbx cargo test --offline
    has "$output" "1 passed"
    [[ ! -e ~/.cargo/git/checkouts ]]
}

@test "Maven builds and tests a project from a local repository that is granted" {
    [[ $SBX_FULL ]] || skip "it is slow"
    local repository=/usr/share/maven-repo plugins="" name version
    mkdir ~/.m2
    cp -rs "$repository" ~/.m2/repository
    for name in resources compiler surefire; do
        version=$(cd "$repository/org/apache/maven/plugins/maven-$name-plugin" && echo [0-9]*)
        plugins+="<plugin><artifactId>maven-$name-plugin</artifactId><version>${version%% *}</version></plugin>"
    done
    put ./pom.xml "<project><modelVersion>4.0.0</modelVersion>
        <groupId>a</groupId><artifactId>a</artifactId><version>1</version>
        <properties><maven.compiler.source>11</maven.compiler.source>
        <maven.compiler.target>11</maven.compiler.target></properties>
        <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>
        <version>4.x</version></dependency></dependencies>
        <build><plugins>$plugins</plugins></build></project>"
    put src/test/java/SumTest.java 'public class SumTest {
        @org.junit.Test public void adds() { org.junit.Assert.assertEquals(4, 2 + 2); } }'
    # Java takes the home folder from the account, and the tests have moved it.
    run -0 sbx --scratch ~/.m2/repository mvn -Duser.home="$HOME" --offline --batch-mode test
    has "$output" "Tests run: 1, Failures: 0"
}

@test "Python tests a project in a virtual environment outside the workspace" {
    python3 -m venv --without-pip ~/envs/app
    put "$(echo ~/envs/app/lib/*/site-packages)/twice.py" 'def twice(n): return 2 * n'
    put ./test_it.py $'import unittest, twice\nclass T(unittest.TestCase):\n  def test(self): self.assertEqual(twice.twice(2), 4)'
    run -1 sbx python3 -m unittest
    PATH=~/envs/app/bin:$PATH
    run -0 sbx python3 -m unittest
    has "$output" "Ran 1 test"
}
