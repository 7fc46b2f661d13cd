#!/usr/bin/env bats
# A file that a step moves into a private folder is kept, and what is discarded shows in --result.
# shellcheck disable=SC2016  # Single quotes keep words for the step's shell.

load lib/common
load lib/image

setup() {
    common_setup
    STATE=$HOME/.local/state/sbx
    RESULT=$SCRATCH/result.json
    echo precious >notes.txt
    settle
}

# File times have a precision of 10 ms at worst, and a change that close to a start is the step's.
settle() {
    sleep 0.03
}

# result EXPRESSION: in Python, of `kept` and `discarded`.
result() {
    python3 -c 'import json, sys; print(eval(sys.argv[2], json.load(open(sys.argv[1]))))' "$RESULT" "$1"
}

# kept PATH: where the file that a step had at PATH is now.
kept() {
    local found=("$STATE"/{moved,leftovers}/1/*"$1") file
    for file in "${found[@]}"; do
        [[ ! -e $file && ! -L $file ]] || echo "$file"
    done
}

# was_kept_and_said PATH
was_kept_and_said() {
    same "$(cat "$(kept "$1")")" precious
    has "$output" "kept as $(kept "$1") "
    same "${#lines[@]}" 1
}

@test "a file moved to any private folder is kept, and one line says where, with -q too" {
    local folder
    for folder in "$HOME" "$HOME/.cache/deep" /tmp /var/tmp /dev/shm /run; do
        echo precious >notes.txt
        run -0 sbx -q -c "mkdir -p $folder; mv notes.txt $folder/"
        [[ ! -e notes.txt ]]
        was_kept_and_said "$folder/notes.txt"
        rm -r "$STATE/moved"
    done
}

@test "--result lists what was kept and where" {
    run -0 sbx -q --result "$RESULT" mv notes.txt ..
    same "$(result 'kept["folder"] + kept["paths"][0]')" "$(kept "$HOME/notes.txt")"
    same "$(result 'kept["count"], kept["moved"], kept["bytes"], discarded')" "(1, 1, 9, None)"
    same "$(stat -c %a "$(result 'kept["folder"]')")" 700
}

@test "shutil.move, cp with rm, and an edit before or after the move are all kept and said" {
    local way
    for way in "python3 -c \"import shutil; shutil.move('notes.txt', '/tmp')\"" \
        'cp notes.txt /tmp && rm notes.txt' \
        'echo precious >notes.txt; mv notes.txt /tmp' \
        'mv notes.txt /tmp; echo precious >/tmp/notes.txt' \
        'mv notes.txt /var/tmp; mv /var/tmp/notes.txt /tmp; touch log' \
        'touch -d 2001-01-01 notes.txt; mv notes.txt /tmp; touch other'; do
        echo precious >notes.txt
        settle
        run -0 sbx -c "$way"
        was_kept_and_said /tmp/notes.txt
        rm -r "$STATE/moved"
    done
}

@test "a copy whose removal leaves no trace is kept all the same" {
    run -0 sbx -c 'mkdir ~/.a; cp notes.txt /tmp; cp notes.txt ~/.a; rm notes.txt; touch log'
    same "$(cat "$(kept /tmp/notes.txt)" "$(kept ~/.a/notes.txt)")" $'precious\nprecious'
}

@test "a large file that is copied among the caches and then removed is kept" {
    head -c 9M /dev/urandom >large
    cp large "$OUTSIDE"
    settle
    run -0 sbx -c 'mkdir ~/.cache; cp large ~/.cache && rm large'
    cmp "$OUTSIDE/large" "$(kept ~/.cache/large)"
}

@test "a file moved over a settings file that sbx provides is kept" {
    printf '[user]\nname = A\n' >~/.gitconfig
    run -0 sbx --result "$RESULT" test -s ~/.gitconfig
    same "$(result 'kept, discarded')" "(None, None)"
    run -0 sbx python3 -c 'import shutil, sys; shutil.move("notes.txt", sys.argv[1])' ~/.gitconfig
    was_kept_and_said ~/.gitconfig
}

@test "a moved folder keeps its links, modes, times, holes and empty folders, but no setuid bit" {
    mkdir -p tree/{empty,sub}
    echo a >tree/sub/program
    chmod 4750 tree/sub/program
    ln tree/sub/program tree/second
    ln -s /etc/passwd tree/link
    echo b >$'tree/odd\n\033name'
    truncate -s 64M tree/sparse
    echo end >>tree/sparse
    head -c 20M /dev/urandom >tree/large
    cp -a tree "$OUTSIDE"
    settle
    run -0 sbx mv tree /tmp
    same "${#lines[@]}" 1
    local copy
    copy=$(kept /tmp/tree)
    has "$output" "kept under ${copy%/tmp/tree} "
    diff -r --no-dereference -x sparse "$OUTSIDE/tree" "$copy"
    same "$(stat -c '%s %y' "$copy/sparse") $(tail -c 4 "$copy/sparse")" "$(stat -c '%s %y' "$OUTSIDE/tree/sparse") end"
    # gVisor shows mv no holes.
    under_gvisor || (($(stat -c %b "$copy/sparse") < 1000))
    same "$(stat -c '%a %h' "$copy/sub/program")" "750 2"
}

@test "no link is followed, and no mode or FIFO stands in the way" {
    echo secret >"$OUTSIDE/secret"
    run -0 sbx -c "mkdir /tmp/d; mv notes.txt /tmp/d; mkfifo /tmp/fifo; ln -s $OUTSIDE /tmp/folder
        ln -s $OUTSIDE/secret /tmp/file; chmod 0 /tmp/d/notes.txt /tmp/d /tmp"
    chmod u+r "$(kept /tmp/d/notes.txt)"
    same "$(cat "$(kept /tmp/d/notes.txt)")" precious
    same "$(readlink "$(kept /tmp/folder)")" "$OUTSIDE"
    run -1 grep -r secret "$STATE/moved"
}

@test "a move into a scratch folder is kept, and the folder's own files are not" {
    echo theirs >"$OUTSIDE/old"
    settle
    run -0 sbx --scratch "$OUTSIDE" -c "chmod 600 $OUTSIDE/old; mv notes.txt $OUTSIDE"
    was_kept_and_said "$OUTSIDE/notes.txt"
    same "$(kept "$OUTSIDE/old")" ""
}

@test "a move into an image's system folders is kept, and nothing of the image is" {
    needs --rootfs /usr
    image_make "$OUTSIDE/image"
    run -0 sbx --rootfs "$OUTSIDE/image" --result "$RESULT" sh -c 'chmod 600 /etc/marker; mv notes.txt /usr'
    was_kept_and_said /usr/notes.txt
    same "$(result 'kept["paths"], discarded')" "(['/usr/notes.txt'], None)"
}

@test "a file granted by itself is kept when it is moved aside and written anew" {
    mv notes.txt "$OUTSIDE"
    settle
    run -0 sbx --workspace-mode read -w "$OUTSIDE/notes.txt" --result "$RESULT" \
        sed -i s/x/y/ "$OUTSIDE/notes.txt"
    same "$output $(result 'kept, discarded')" " (None, None)"
    run -0 sbx --workspace-mode read -w "$OUTSIDE/notes.txt" \
        -c "cd $OUTSIDE; mv notes.txt notes.old; echo new >notes.txt"
    same "$(cat "$OUTSIDE/notes.txt")" new
    same "$(cat "$(kept "$OUTSIDE/notes.old")")" precious
    has "$output" "$(kept "$OUTSIDE/notes.old")"
}

@test "a step that fails or meets a limit still has its moved files kept" {
    run -3 sbx -c 'mv notes.txt /tmp; exit 3'
    was_kept_and_said /tmp/notes.txt
    echo precious >notes.txt
    run -124 sbx --output 1k -c 'mv notes.txt /run; yes'
    same "$(cat "$(kept /run/notes.txt)")" precious
}

@test "moved files are kept when sbx is killed" {
    start sbx -c "mv notes.txt /tmp; sleep $(unique_seconds)" 2>"$SCRATCH/said"
    eventually test ! -e notes.txt
    kill -KILL "$PID"
    eventually grep -q 'kept as' "$SCRATCH/said"
    same "$(cat "$(kept /tmp/notes.txt)")" precious
}

@test "with a full state disk, a moved file goes back to the workspace" {
    not_under_landlock "private files lie on the state folder's disk"
    head -c 2M /dev/urandom >large
    cp large "$OUTSIDE"
    mkdir "$SCRATCH/state"
    XDG_STATE_HOME=$SCRATCH/state run -0 unshare -cm --keep-caps sh -c '
        mount -t tmpfs -o size=1m tmpfs "$XDG_STATE_HOME" &&
        setpriv --inh-caps=-all --ambient-caps=-all sbx -q mv large /tmp &&
        ls "$XDG_STATE_HOME/sbx/moved/1"'
    same "${#lines[@]}" 1
    has "$output" "kept as $(echo "$WORK"/sbx-moved-*/tmp/large) "
    has "$output" "No space left on device"
    cmp "$OUTSIDE/large" sbx-moved-*/tmp/large
}

@test "a moved file that cannot be kept anywhere fails the step" {
    mkdir -p "$STATE"
    touch "$STATE/moved"
    ((EUID != 0)) || skip "root can write any folder"
    run -1 sbx -q --result "$RESULT" -c 'mv notes.txt /tmp; chmod 555 .'
    chmod 755 .
    has "$output" "cannot keep /tmp/notes.txt"
    same "$(result 'kept, discarded["paths"]')" "(None, ['/tmp/notes.txt'])"
}

@test "when no writable folder changed, leftovers are discarded, and --result lists them" {
    tar -cf archive.tar notes.txt
    settle
    local mode
    for mode in write read; do
        run -0 sbx -q --workspace-mode $mode --result "$RESULT" \
            -c 'tar -C /tmp -xf archive.tar; mkdir ~/.cache; cp -p notes.txt ~/.cache/copy'
        same "$output" ""
        same "$(result 'kept, discarded["count"], discarded["bytes"]')" "(None, 2, 18)"
        same "$(result 'sorted(path.split("/")[-1] for path in discarded["paths"])')" "['copy', 'notes.txt']"
    done
    [[ ! -e $STATE/moved && ! -e $STATE/leftovers ]]
}

@test "a build that copies, unpacks and caches in private folders is quiet" {
    mkdir package
    echo a >package/file
    tar -cf archive.tar package
    settle
    run -0 sbx --result "$RESULT" -c 'cp -a . /tmp/build; tar -C /var/tmp -xf archive.tar
        mkdir ~/.cache; for i in $(seq 300); do echo $i >~/.cache/$i; done; touch built'
    same "$output" ""
    same "$(result 'kept["moved"], discarded["count"] > 200')" "(0, True)"
}

@test "a file that is parked in /tmp and moved back leaves nothing" {
    run -0 sbx --result "$RESULT" -c 'mv notes.txt /tmp; mv /tmp/notes.txt .'
    same "$output $(result 'kept, discarded') $(cat notes.txt)" " (None, None) precious"
}

@test "kept files go after a week, or oldest first when there are too many" {
    local hour_ago day_ago
    hour_ago=$(date -ud '1 hour ago' +%Y%m%d-%H%M%S)
    day_ago=$(date -ud '1 day ago' +%Y%m%d-%H%M%S)
    mkdir -p "$STATE"/{moved,leftovers}/1/"$(date -ud '8 days ago' +%Y%m%d-%H%M%S)"-expired-4k/tmp \
        "$STATE"/moved/1/{"$hour_ago"-newer,"$day_ago"-older}-6000000k \
        "$STATE"/leftovers/1/{"$hour_ago"-newer,"$day_ago"-older}-600000k
    run -0 sbx mv notes.txt /tmp
    has "$output" "removed $STATE/moved/1/$day_ago-older-6000000k"
    sbx -c 'echo a >/tmp/a; touch built'
    run -0 ls "$STATE"/{moved,leftovers}/1
    lacks "$output" expired
    lacks "$output" older
    has "$output" newer-6000000k
    has "$output" newer-600000k
    same "$(cat "$(kept /tmp/notes.txt)")" precious
}

@test "a file moved to a box's /dev/shm or /run is kept when the box stops" {
    run -0 sbx -b one --result "$RESULT" mv notes.txt /dev/shm
    was_kept_and_said /dev/shm/notes.txt
    same "$(result 'kept["paths"]')" "['/dev/shm/notes.txt']"
    echo precious >notes.txt
    needs --stage
    run -0 sbx --stage -c "mv notes.txt /run; sleep $(unique_seconds) &"
    run -0 sbx box stop
    was_kept_and_said /run/notes.txt
}

@test "removing a box keeps what was moved into its home or /tmp, and none of its caches" {
    printf '[user]\nname = A\n' >~/.gitconfig
    local folder
    for folder in "$HOME" "$HOME/.hidden" /tmp /var/tmp; do
        echo precious >notes.txt
        run -0 sbx -b one -c "mkdir -p $folder; mv notes.txt $folder; echo own | tee ~/.own >/tmp/.own"
        same "$output" ""
        run -0 sbx box rm one
        was_kept_and_said "$folder/notes.txt"
        same "$(find "$STATE/moved" -type f | wc -l)" 1
        rm -r "$STATE/moved"
    done
}

@test "a staged move into a box's home is kept by rm or rollback once it is applied, and not before" {
    needs --stage
    sbx --stage true
    sbx box snapshot default clean
    sbx --stage mv notes.txt ~
    run -0 sbx box rollback default clean
    same "$output $(cat notes.txt)" " precious"

    sbx --stage mv notes.txt ~
    sbx box apply
    run -0 sbx box rollback default clean
    was_kept_and_said ~/notes.txt
    rm -r "$STATE/moved"

    echo precious >notes.txt
    settle
    sbx --stage mv notes.txt ~
    sbx box snapshot default moved
    sbx box apply
    run -0 sbx box rm default
    was_kept_and_said ~/notes.txt
}

@test "a box is not removed without --force while a file that was moved into it cannot be kept" {
    sbx -b one mv notes.txt /tmp
    touch "$STATE/moved"
    run -125 sbx box rm one
    has "$output" "cannot keep /tmp/notes.txt"
    same "$(sbx -b one cat /tmp/notes.txt)" precious
    run -0 sbx box rm --force one
    has "$output" "cannot keep /tmp/notes.txt"
}

@test "removing a box keeps a moved project's dot files, and what came by cp and rm" {
    sbx -b one true
    mkdir -p app/.git
    echo precious | tee app/.git/HEAD >later
    # So that they are newer than the box, whose record has whole seconds.
    touch -d '+1 minute' app/.git/HEAD later
    sbx -b one -c 'mkdir ~/.old; mv app ~; mv later ~/.old; cp notes.txt /tmp && rm notes.txt'
    run -0 sbx box rm one
    has "$output" "kept as $(kept ~/app/.git/HEAD) "
    same "$(cat "$(kept ~/.old/later)" "$(kept /tmp/notes.txt)")" $'precious\nprecious'
}

@test "a project that is copied and removed keeps all of its .git" {
    mkdir -p project/.git
    echo precious | tee project/.git/{1..2010} >/dev/null
    settle
    run -0 sbx -c 'cp -r project /tmp && rm -r project'
    same "$(find "$(kept /tmp/project)" -type f | wc -l)" 2010
}

@test "neither a build's leftovers nor many names for one file push out moved files" {
    local large
    large=$STATE/moved/1/$(date -ud '1 hour ago' +%Y%m%d-%H%M%S)-large
    mkdir -p "$large-11000000k"
    sbx -c 'echo a >/tmp/a; touch built'
    mv "$large-11000000k" "$large-10400000k"
    head -c 1M /dev/urandom >file
    settle
    run -0 sbx -c 'mv file /tmp; for i in $(seq 100); do ln /tmp/file /tmp/$i; done'
    has "$output" "and 100 more"
    [[ -d $large-10400000k ]]
}

@test "temporary files are kept only within the disk limit, and a moved file beyond it too" {
    not_under_landlock "private files lie on the state folder's disk"
    local script='head -c 9M /dev/zero >/tmp/large; mktemp -p .'
    sbx --disk 8M --result "$RESULT" -c "$script"
    same "$(result 'kept, discarded["paths"]')" "(None, ['/tmp/large'])"
    sbx -c "$script"
    cp "$(kept /tmp/large)" moved
    settle
    sbx --disk 8M mv moved /tmp
    cmp "$(kept /tmp/large)" "$(kept /tmp/moved)"
}

@test "temporary files neither fill the state disk nor take a moved file's room there" {
    not_under_landlock "private files lie on the state folder's disk"
    mkdir "$SCRATCH/state"
    XDG_STATE_HOME=$SCRATCH/state run -0 unshare -cm --keep-caps sh -c '
        mount -t tmpfs -o size=4m tmpfs "$XDG_STATE_HOME" &&
        setpriv --inh-caps=-all --ambient-caps=-all sbx -q -c "mv notes.txt /tmp; sleep 0.03
            head -c 3M /dev/zero | tee /tmp/a >/tmp/b" &&
        ls "$XDG_STATE_HOME"/sbx/moved/1/*/tmp'
    same "${lines[*]:1}" notes.txt
}

@test "a file that is moved too deep to be kept fails the step, and a deep tree alone does not" {
    not_under_gvisor "its getcwd() crashes bash at such a depth"
    local descend='cd -P /tmp; for i in $(seq $1); do mkdir $0; cd -P $0; done' long depth
    long=$(printf %0250d 0)
    sbx bash -c "$descend" "$long" 18
    for depth in 16 18; do
        echo precious >"$long"
        settle
        run -1 sbx bash -c "$descend; mv $WORK/$long ." "$long" $depth
        has "$output" "cannot keep all"
    done
}
