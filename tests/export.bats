#!/usr/bin/env bats
# sbx box export and import: a box goes to another home folder and workspace, and is not believed.
# shellcheck disable=SC2016,SC2154  # Strings are for the step's shell; bats sets output.

load lib/common
load lib/export
load lib/stage

setup() {
    common_setup
    needs --stage
    FILE=$OUTSIDE/box.tar
}

commit() { git -c user.name=Me -c user.email=me@example.test commit -q "$@"; }

@test "a staged box arrives with its home, commit and snapshot, and applies to a clone" {
    git init -q -b main
    mkdir gone again
    seq 9 | tee edited merged gone/a again/old >/dev/null
    seq 30000 >large
    git add . && commit -m first
    stage 'echo one >~/note; echo one >added; rm large'
    sbx box snapshot default one
    stage 'echo two >~/note; ln ~/note ~/twin; mkdir ~/shut; echo in >~/shut/file; chmod 0 ~/shut/file
        sed -i 1s/^/box/ edited merged; rm -r gone again; mkdir again; ln -s ../added again/link
        printf x >$(printf "\377"); chmod +x added
        git add -A; git -c user.name=Box -c user.email=box@example.test commit -qm second'
    sbx box export default -o "$FILE"
    same "$(stat -c %a "$FILE")" 600
    run -1 grep -acF "$SCRATCH" "$FILE"

    elsewhere
    umask 002
    git clone -q "$WORK" .
    run -0 sbx box import "$FILE" got
    same "$output" ""
    same "$(sbx -b got -c 'cat ~/note; stat -c "%h %a" ~/twin ~/shut/file; ls . again; git log -1 --format=%s' | LC_ALL=C tr -d '\377' | xargs)" \
        "two 2 644 1 0 .: added again edited merged again: link second"
    sed -i '9s/^/host/' merged
    sbx box fork got other
    sbx box apply got
    same "$(sed -n '1p; 9p' merged | xargs) $(git log --format=%s | xargs) $(git status -s)" "box1 host9 second first  M merged"
    git reset -q --hard HEAD~
    same "$(sbx box rollback got one 2>&1)" ""
    same "$(sbx -b got -c 'cat ~/note added; head -1 edited; ls' | xargs)" "one one 1 added again edited gone merged"
    sbx box apply got
    [[ ! -e large ]]
}

@test "where the other workspace differs, an imported change is a conflict, and discarded ones stay behind" {
    [[ $SBX_FULL ]] || skip "takes a second"
    mkdir folder
    echo mine | tee edited folder/same >/dev/null
    stage 'echo discarded-text >dropped'
    sbx box fork default spare
    sbx box discard
    stage 'echo box | tee edited added >/dev/null; rm -r folder'
    sbx box export default -o "$FILE"
    run -1 grep -c discarded-text "$FILE"
    elsewhere
    mkdir folder
    echo mine >folder/same
    echo theirs | tee edited added folder/more >/dev/null
    sbx box import "$FILE" default
    same "$(listed .conflict)" "added edited folder/more"
    run -1 sbx box apply
    same "$(cat edited added folder/more | xargs)" "theirs theirs theirs"
}

@test "logins and secrets are left out, in snapshots too, and are named" {
    local token
    token=ghp_$(printf 'aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6')
    git config --global user.name seeded-name
    echo granted-text >~/.granted
    sbx box create kept --stage --write ~/.granted -e API_TOKEN=hunter2hunter2 -e COLOUR=blue
    sbx -b kept -e "T=$token" -c 'set -e; cd ~; mkdir -p .aws .config/tool repo/.git
        echo "//registry.example/:_authToken=$T" >.npmrc; echo "password: hunter2hunter2" >.config/tool/a.yml
        echo hunter2 >.aws/credentials; echo "$T" >notes.txt; echo "mysql -phunter2" >.bash_history
        printf "[remote \"a\"]\n\turl = https://me:hunter2@example.test/a\n" >repo/.git/config
        printf -- "-----BEGIN %s KEY-----\n%s\n" PRIVATE "hunter2$T" >key.pem
        echo "password = compute()" >.config/tool/code.py; echo "colour=red" >.toolrc
        cd - >/dev/null; echo DB_PASSWORD=hunter2hunter2 >.env; echo PORT=1 >plain.env'
    sbx box snapshot kept one
    sbx -b kept -c 'rm ~/.npmrc'
    run -0 sbx box export kept -o "$FILE"
    for name in \~/{.npmrc,.aws/credentials,.config/tool/a.yml,notes.txt,.bash_history,key.pem,.granted} \
        'of ~/repo/.git/config' .env 'the value of API_TOKEN'; do
        has "$output" "left out $name"
    done
    run -1 grep -acE "hunter2|$token|seeded-name|granted-text" "$FILE"
    elsewhere
    same "$(sbx box import -q "$FILE" kept)" "--write='~/.granted' --env=API_TOKEN --env=COLOUR=blue --isolation=${SBX_TEST_ISOLATION:-namespace}"
    same "$(sbx -b kept -c 'cat ~/.toolrc ~/.config/tool/code.py plain.env; git config -f ~/repo/.git/config remote.a.url' | xargs)" \
        "colour=red password = compute() PORT=1 https://example.test/a"
}

@test "a live box is exported as it stands, without the host's masked files, and goes on" {
    echo '{"db": "first"}' >settings.json
    sbx -b live --stage --mask settings.json -c "echo home >~/note; echo staged >added; sleep $(unique_seconds) &"
    echo '{"db": "hunter2"}' >new && mv new settings.json
    sbx -b live --mask settings.json true
    sbx box export live -o "$FILE"
    has "$(sbx box ls)" running
    run -1 grep -acE 'hunter2|first' "$FILE"
    sbx box import "$FILE" copy
    same "$(sbx -b copy -c 'cat ~/note added' | xargs)" "home staged"
}

@test "an export that fails leaves the file that was there, and follows no link of a step's" {
    sbx -b plain -c 'head -c 300000 /dev/zero >~/large; ln -s "$0" out' "$OUTSIDE"
    echo before >"$FILE"
    run -125 prlimit --fsize=100000 sbx box export plain -o "$FILE"
    same "$(ls -A "$OUTSIDE") $(<"$FILE")" "box.tar before"
    run -125 sbx box export plain -o out/box.tar
    has "$output" "a link that a step could have made"
    run -125 sbx box export plain -o "$FILE" --oci
    has "$output" "has no image"
    run -125 sbx box export plain
    has "$output" "-o FILE"
    sbx box export plain -o "$FILE"
    run -125 sbx box import "$FILE" plain
    has "$output" "already"
    sbx box import "$FILE" copy
    same "$(sbx -b copy -c 'wc -c <~/large')" 300000
}

@test "import only prints options, as words that a shell takes for no command" {
    local hostile=$'a\'; touch made; \'$(touch made)\\\e[2J\nb'
    made_box "$(jq -n --arg read "$OUTSIDE" --arg text "$hostile" '{created: true, options: [
        {flag: "read", value: $read}, {flag: "allow", value: $text}, {flag: "publish", value: "1:2"},
        {flag: "isolation", value: "landlock"}, {flag: "image", value: "other"}, {flag: "x;touch made", value: ""}]}')"
    run -0 --separate-stderr sbx box import "$FILE" got
    lacks "$output$stderr" $'\e'
    eval "set -- $output"
    same "$# $1 $3 $4" "4 --read=$OUTSIDE --publish=1:2 --isolation=landlock"
    same "$2" '--allow=a'\''; touch made; '\''$(touch made)\\x1b[2J\x0ab'
    run -1 sbx -b got cat "$FILE"
    lacks "$(sbx policy show -b got)" landlock
    same "$(sbx box import "$FILE" given "$1" --json | jq -r '.flags[0]')" "$1"
    sbx -b given cat "$FILE" >/dev/null
    [[ ! -e made ]]
}

@test "what a file stages meets the importer's guards, and has no setuid bit or attribute" {
    git init -q
    mkdir private
    made_box '{"staged": true}' 'f layers/0/files/plain text mode=6755; f layers/0/files/.envrc text
        d layers/0/files/.git pax:SCHILY.xattr.user.overlay.opaque=y; d layers/0/files/.git/hooks
        f layers/0/files/.git/hooks/pre-commit text mode=755; f layers/0/files/.git/config [core]
        d layers/0/files/private; f layers/0/files/private/new text; f layers/0/files/mine text'
    sbx box import "$FILE" got --hide private --guard mine
    same "$(find ~/.local/state -perm /6000)" ""
    run sbx box apply got --force -- plain .envrc .git/hooks private mine
    same "$(cat plain) $(find . -name .envrc -o -name pre-commit -o -name new -o -name mine)" "text "
    run sbx box apply got --force
    has "$(<.git/config)" repositoryformatversion
    [[ -e .git/HEAD ]]
    sbx box apply got --force --guarded -- .envrc
    [[ -e .envrc ]]
}

@test "a damaged or hostile file is refused, and leaves nothing" {
    refused() {
        made_box "$2" "${3:-}"
        run -125 sbx box import "$FILE" got
        has "$output" "$1"
    }
    local top=layers/0/home
    refused "no plain path" {} "f $top/../../../escaped text"
    refused "no plain path" {} "f $OUTSIDE/escaped text"
    refused "in no folder" {} "l $top/link $OUTSIDE; f $top/link/escaped text"
    refused "File exists" {} "l $top/link $OUTSIDE/escaped; f $top/link text"
    refused "cannot make it" {} "l $top/link $OUTSIDE; h $top/twin $top/link/box.tar"
    refused "cannot make it" {} "h $top/twin sbx-box.json"
    refused "no file, folder or link" {} "p $top/pipe"
    refused "no place in a box" '{"staged": true}' "f layers/0/notes/image /"
    refused "no place in a box" '{"staged": true}' "l root-1 $OUTSIDE"
    refused "no merge base" '{"staged": true}' "f layers/0/bases 0 100644 - ../escaped"
    refused "in no layer" {} "f layers/1/home/a text"
    refused "layers is damaged" '{"staged": true, "layers": 2, "stack": {"layers": ["../x"]}}'
    refused "cannot name a snapshot" '{"staged": true, "snapshots": [{"label": "\u001b[2J"}]}'
    refused "a newer sbx" '{"version": 2}'
    refused "its image" '{"image": true}'
    refused "limit" {} "f $top/bomb size=99999999999"
    made_box {} "f $top/a text"
    head -c 2048 "$FILE" >"$OUTSIDE/short"
    run -125 sbx box import "$OUTSIDE/short" got
    has "$output" "cut short"
    run -125 sbx box import /etc/passwd got
    has "$output" "no file that \`sbx box export\` wrote"
    same "$(find "$SCRATCH" -name escaped)$(stored)" ""
    sbx box import "$FILE" got
}

@test "an import that is killed at any rename leaves a whole box or nothing" {
    [[ $SBX_FULL ]] || skip "takes several seconds"
    tiny_image "$OUTSIDE/image"
    sbx -b old --stage --image "$OUTSIDE/image" sh -c 'echo one >/one'
    sbx box snapshot old one
    sbx box export old -o "$FILE"
    elsewhere
    local call count kills=0
    settled() { [[ ! $(stored) ]]; }
    for call in rename renameat renameat2; do
        for ((count = 1; ; count++)); do
            ! strace -o /dev/null -e "trace=?$call" -e "inject=?$call:signal=KILL:when=$count" \
                sbx box import -q "$FILE" "$call" >/dev/null || break
            eventually settled
            kills=$((kills + 1))
        done
        same "$(sbx -b "$call" cat /one)" one
        chmod -R u+rwx ~/.local/state && rm -rf ~/.local/state
    done
    ((kills > 4))
}

@test "a box with no workspace arrives with its image, under the same id and no tag" {
    local id
    id=$(tiny_image "$OUTSIDE/image")
    sbx box create task --image "$OUTSIDE/image" --workspace-mode none
    sbx -b task sh -c 'rm -r /testbed/old; echo one >/testbed/new; echo "_auth=hunter2hunter2" >~/.npmrc
        mkdir -p /home/team/me/.aws; echo hunter2 >/home/team/me/.aws/credentials; echo hunter2 >/home/.pgpass'
    sbx box snapshot task one
    sbx -b task sh -c 'echo two >/testbed/new'
    sbx box export task -o "$FILE"
    run -1 grep -ac hunter2 "$FILE"
    elsewhere
    same "$(sbx box import "$FILE" got --json | jq -c '[.image, .workspace]')" "[\"$id\",null]"
    same "$(sbx -b got sh -c 'ls; cat new; echo $FROM' | xargs)" "kept new two image"
    run -1 sbx -b got test -e "$PWD"
    sbx box rollback got one
    same "$(sbx box diff got --json | jq -r '[.image.changes[].path] | join(" ")')" "/home/team/me/.aws /testbed/new /testbed/old/file"
    same "$(find ~/.local/state/sbx/images -path '*/references/*')" ""
}

@test "a file cannot put other content under an image's id" {
    [[ $SBX_FULL ]] || skip "takes a second"
    local id
    id=$(tiny_image "$OUTSIDE/image")
    python3 "$SOURCE/tests/tools/oci_layout.py" "$OUTSIDE/forged" 'f forged text' >/dev/null
    # The manifest names the genuine configuration, and so its id, and a layer of its own.
    cp "$OUTSIDE/image/blobs/sha256/${id#*:}" "$OUTSIDE/forged/blobs/sha256"
    cd "$OUTSIDE/forged"
    jq -c --arg id "$id" --argjson size "$(wc -c <"blobs/sha256/${id#*:}")" \
        '.config.digest = $id | .config.size = $size | .layers += .layers' \
        "blobs/sha256/$(jq -r '.manifests[0].digest[7:]' index.json)" >../manifest
    jq -n --arg sum "$(sha256sum <../manifest | cut -c-64)" --argjson size "$(wc -c <../manifest)" '{schemaVersion: 2, manifests:
        [{mediaType: "application/vnd.oci.image.manifest.v1+json", digest: "sha256:\($sum)", size: $size}]}' >index.json
    mv ../manifest "blobs/sha256/$(sha256sum <../manifest | cut -c-64)"
    made_box '{"image": true}' "" "$PWD"
    cd "$WORK"
    run -125 sbx box import "$FILE" got
    has "$output" "its image"
    same "$(stored)" ""
    made_box '{"image": true}' "" "$OUTSIDE/image"
    same "$(sbx box import "$FILE" got --json | jq -r .image)" "$id"
}

@test "--oci adds one layer of the steps' changes, with the image's owners, and --image reads it back" {
    tiny_image "$OUTSIDE/image"
    changed_box "$OUTSIDE/image"
    sbx box export My_.Box -o "$FILE" --oci
    same "$(last_layer "$FILE" | tar -tv --numeric-owner | awk '$6 !~ /^(etc|root)\/$/ { print $1, $2, $6 }')" \
        "drwxr-xr-x 0/0 again/
-rw-r--r-- 0/0 again/.wh..wh..opq
-rw-r--r-- 0/0 again/new
-rw-r--r-- 0/0 .wh.dropped
-rw-r--r-- 0/0 etc/passwd
-rwsr-xr-x 0/0 suid
-rwxr-xr-x 0/0 suid-changed
drwxr-xr-x 1000/50 testbed/
-rw-r--r-- 7/8 testbed/kept
-rw-r--r-- 1000/50 testbed/new"
    same "$(last_layer "$FILE" | tar -xO etc/passwd | cut -d: -f1 | xargs)" "root added"
    elsewhere
    same "$(sbx --image "$FILE" --workspace-mode none sh -c 'cat kept new; ls /again /dropped 2>/dev/null; echo $FROM' | xargs)" \
        "changed new /again: new image"
}

@test "a rootfs folder goes along, as an image" {
    [[ $SBX_FULL ]] || skip "takes a second"
    mkdir "$OUTSIDE/root"
    busybox_tree "$OUTSIDE/root"
    sbx -b old --rootfs "$OUTSIDE/root" sh -c 'echo system >/new; echo home >~/new'
    sbx box export old -o "$FILE"
    sbx box export old -o "$OUTSIDE/image.tar" --oci
    elsewhere
    same "$(sbx box import -q "$FILE" got)" "--user=caller"
    same "$(sbx -b got --user=caller sh -c 'cat /new ~/new' | xargs)" "system home"
    same "$(sbx --image "$OUTSIDE/image.tar" cat /new)" system
}

@test "a box that the first version exported is imported, rolled back and applied" {
    echo host | tee edited removed >/dev/null
    chmod 644 edited removed
    same "$(sbx box import -q "$BATS_TEST_DIRNAME/fixtures/1/box.tar.gz" kept)" \
        "--allow=example.test --isolation=namespace"
    same "$(sbx box diff kept --json | jq -r '[.changes[], .image.changes[] | .path] | join(" ")')" "added edited removed /marker"
    sbx box apply kept
    same "$(cat added edited | xargs) $(echo *)" "two one added edited"
    rm added
    sbx box rollback kept one
    has "$(sbx box diff kept -- added)" +one
}

@test "a live box with no mounts is exported without the links that stand for them" {
    [[ $SBX_FULL ]] || skip "takes a second"
    sbx -b live --isolation landlock -c "echo home >~/note; sleep $(unique_seconds) &"
    sbx box export live -o "$FILE"
    same "$(tar -tf "$FILE" | xargs)" "sbx-box.json layers/0/home/note end"
}
