# A masked file shows its names and none of its values, and the view never takes the file's place.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

setup() {
    common_setup
    printf '# the database\nexport PASSWORD="hunter2-hunter2"\nPORT=5432\n' >.env
    cp .env "$OUTSIDE/real"
    VIEW=$'# masked\nexport PASSWORD="masked"\nPORT=0'
}

is_intact() {
    cmp .env "$OUTSIDE/real"
}

@test "a step reads the names in a masked file, and without the mask its values too" {
    has "$(sbx --unmask .env cat .env)" hunter2
    same "$(sbx --mask .env cat .env)" "$VIEW"
    printf '[files]\nmask = .env\nmask = missing\n' >"$OUTSIDE/p.ini"
    same "$(sbx -p "$OUTSIDE/p.ini" cat .env)" "$VIEW"
    has "$(sbx policy show --mask .env)" "masked"
    has "$(sbx policy why --mask .env ./.env)" "it is masked"
}

@test "real loaders find the same names in the view, and none of the values" {
    cat >all.env <<'END'
export A=s3cret # s3cret
B='s3cret
INNER_S3CRET=s3cret'
C="s3cret \" s3cret
s3cret=s3cret"
# D=s3cret
E=
F = s3cret
END
    sed 's/$/\r/' all.env >crlf.env
    printf '[main]\nkey = s3cret\n  s3cret = s3cret\n; s3cret\nother: s3cret\n' >a.ini
    echo '{"a": {"b": ["s3cret", 7, true, null, {"c": "s3cret\"}"}]}, "d": []}' >a.json
    printf 'a = "s3cret"\nb = """\ns3cret = 1\n"""\n[c.d]\ne = [\n "s3cret", # s3cret\n]\nf = {g = 1}\n' >a.toml
    printf -- '---\na:\n  - b: s3cret\n    c: |\n      s3cret: 1\n  - "s3cret"\nd: {e: s3cret}\nf: 7\n' >a.yaml
    cat >"$OUTSIDE/shapes.py" <<'END'
import configparser, dotenv, json, tomllib, yaml
def shape(it):
    if isinstance(it, dict): return {name: shape(value) for name, value in it.items()}
    return [shape(each) for each in it] if isinstance(it, list) else (type(it), it == "")
ini = configparser.ConfigParser()
ini.read("a.ini")
print(shape([dotenv.dotenv_values("all.env"), dotenv.dotenv_values("crlf.env"), dict(ini["main"]),
             json.load(open("a.json")), tomllib.load(open("a.toml", "rb")), yaml.safe_load(open("a.yaml"))]))
END
    local masks=(--mask '*.env' --mask 'a.*') real
    real=$(python3 "$OUTSIDE/shapes.py")
    same "$(sbx "${masks[@]}" python3 - <"$OUTSIDE/shapes.py" 2>&1)" "$real"
    run -0 sbx grep -rci s3cret
    run -1 sbx "${masks[@]}" grep -ri s3cret
    same "$(sbx --mask .env -c '. ./.env; echo $PASSWORD')" masked
}

@test "npm reads a masked .npmrc" {
    printf '@corp:registry=https://u:s3cret@npm.example/\n//npm.example/:_authToken=s3cret\nmessage=s3cret\n' >.npmrc
    same "$(sbx --mask .npmrc cat .npmrc)" $'@corp:registry=masked\n//npm.example/:_authToken=masked\nmessage=masked'
    same "$(sbx --mask .npmrc npm config get message)" masked
}

@test "a key, a folder and a file too large to read show nothing" {
    openssl genpkey -algorithm ed25519 -out key.pem
    mkdir folder
    echo A=b >folder/file
    truncate -s 2M large
    same "$(sbx --mask key.pem sort -u key.pem)" "# masked"
    sbx cat folder/file large >/dev/null
    run -1 sbx --mask folder cat folder/file
    run -1 sbx --mask large cat large
}

@test "a step cannot write, replace, remove or link a masked file, nor move its folder" {
    mkdir sub
    cp .env sub/.env
    local attempt
    for attempt in 'echo A=b >>.env' 'sed -i s/PORT/X/ .env' 'rm .env' 'mv .env x' 'ln .env x' 'mv sub x'; do
        run ! sbx --mask '**/.env' -c "$attempt"
    done
    is_intact
    sbx --unmask '**' -c 'sed -i s/PORT/X/ .env && mv sub x'
}

@test "a mask holds through a link, a bind and a reset, and a hide beats it" {
    ln -s .env link
    same "$(sbx --mask link cat .env)" "$VIEW"
    same "$(sbx --mask .env cat link)" "$VIEW"
    if ! under_landlock; then # which refuses a bind
        same "$(sbx --mask .env --bind "$WORK->/mnt" cat /mnt/.env)" "$VIEW"
        same "$(sbx --mask /mnt/.env --bind "$WORK->/mnt" cat .env)" "$VIEW"
    fi
    printf '[files]\nmask = .env\n' >"$OUTSIDE/p.ini"
    same "$(sbx -p "$OUTSIDE/p.ini" --reset cat .env)" "$VIEW"
    run -1 sbx --mask .env --hide .env cat .env
    run -1 sbx --hide .env --mask .env cat .env
    run -1 sbx --mask "$OUTSIDE/real" cat "$OUTSIDE/real"
}

@test "a mask holds when the host replaces the file during the step" {
    start_waiting_step 'cat .env >seen' --mask .env
    sed -i s/5432/5433/ .env
    under_landlock || eventually grep -q "$WORK/.env" "/proc/$(pgrep -P "$PID" | head -1)/mountinfo"
    touch go
    wait "$PID"
    same "$(<seen)" "$VIEW"
}

@test "git does not add an untracked masked file, even by force" {
    git_setup
    sbx --mask .env -c 'echo two >file; git stash -qu && git stash pop -q && git add -A && git commit -qm two'
    run ! sbx --mask .env git add -f .env
    same "$(git ls-files)" file
    is_intact
    sbx --unmask .env git add -f .env
}

@test "git takes a tracked masked file for unchanged through commit, stash and checkout" {
    git_setup
    git add .env
    git commit -qm env
    run -0 sbx --mask .env -c 'set -e; git status --porcelain; echo two >file; git stash -q
        git checkout -qb other; git stash pop -q; git add -A; git commit -qam two
        git checkout -q .; git checkout -q main; git reset -q --hard; git add --renormalize .
        git status --porcelain'
    same "$output" ""
    same "$(git diff --name-only main other)" file
    same "$(git status --porcelain)" ""
    lacks "$(<.git/config)" sbx
    is_intact
}

@test "git keeps the committed text of a masked file that the user has filled in since" {
    git_setup
    echo A= >.env
    git add .env
    git commit -qm env
    cp "$OUTSIDE/real" .env
    sbx --mask .env -c 'echo two >file; git commit -qam two; echo three >file; git add -A; git commit -qm three
        echo four >file; git stash -q'
    same "$(git show HEAD:.env HEAD:file)" $'A=\nthree'
    same "$(git status --porcelain)" " M .env"
    is_intact
}

@test "a name that is also a secret shows its placeholder, which git does not commit" {
    git_setup
    git add .env
    git commit -qm env
    local box script='real=$PASSWORD; . ./.env; test "$PASSWORD" = "$real" && git add -A && echo $PASSWORD'
    for box in "" --box=one; do
        PASSWORD=hunter2-hunter2-hunter2-hunter2 run -0 sbx $box --secret PASSWORD@example.test --mask .env -c "$script"
        lacks "$output" hunter2
        ((${#output} > 8))
    done
    git diff --cached --exit-code
    is_intact
}

@test "a staged box never applies the view" {
    needs --stage
    same "$(sbx --stage --mask .env -c 'touch new; echo A=b >.env; cat .env' 2>/dev/null)" "$VIEW"
    lacks "$(sbx box diff --stat)" .env
    sbx box apply
    test -e new
    is_intact
}

@test "a live box masks a file that came later, and refuses a mask that it began without" {
    sbx -b one --mask '*.env' -c 'sleep 20 &>/dev/null &'
    cp .env late.env
    same "$(sbx -b one cat late.env)" "$VIEW"
    run -125 sbx -b one --mask other true
    has "$output" "is live without"
}

@test "masks are named as a possible cause of a failure, but not when a limit stopped the step" {
    echo TOKEN=abcdef123456789012 >.env
    run -1 sbx false
    has "$output" "ran with secret values masked"
    run -124 sbx -t 50ms sleep 30
    lacks "$output" "ran with secret values masked"
}
