#!/usr/bin/env bats
# What the steps of a live, staged box see of the host's edits, and what then counts as a conflict.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git
load lib/stage

# Runs a staged script, and leaves a process with its current folder and open files.
stage_and_stay() {
    stage "$1; sleep 60 &>/dev/null &"
}

@test "random steps beside background processes and the host's edits match a plain copy" {
    trials shared 2
}

@test "a step sees the host's edit to a script that runs in the box, and both edits are applied" {
    echo 'touch ~/up; sleep 60' >dev.sh
    stage 'sh dev.sh &>/dev/null &'
    eventually stage 'test -e ~/up'
    sed -i 's/$/ # host/' dev.sh
    stage 'echo "# step" >>dev.sh'
    sbx box apply
    same "$(<dev.sh)" $'touch ~/up; sleep 60 # host\n# step'
}

# bats test_tags=containment
@test "a step sees that the host replaced, renamed or deleted a file that is open or mapped" {
    mkdir -p deep/er
    echo old | tee deep/er/replaced renamed deleted >/dev/null
    cp /bin/sleep program
    stage './program 60 4<deep/er/replaced 5<renamed 6<deleted &>/dev/null &
        until [[ /proc/$!/exe -ef program ]]; do :; done'
    sed -i s/old/host/ deep/er/replaced
    mv renamed name
    rm deleted program
    echo host >program
    same "$(stage 'cat deep/er/replaced name program; test ! -e renamed -a ! -e deleted' | xargs)" \
        "host old host"
    same "$(listed)" ""
    echo again | tee deep/er/replaced deleted >/dev/null
    same "$(stage 'cat deep/er/replaced deleted' | xargs)" "again again"
    same "$(listed)" ""
}

@test "a step sees the folder that the host put in the place of one that is in use" {
    mkdir -p src/sub away
    echo old | tee src/{edited,gone,sub/file} >/dev/null
    stage_and_stay 'echo step >src/mine; cd src/sub'
    cp -r src new && mv src away/old && mv new src
    echo host | tee src/{edited,added,sub/file} >/dev/null
    rm src/gone
    same "$(stage 'grep -r . src | sort' | xargs)" \
        "src/added:host src/edited:host src/mine:step src/sub/file:host"
    stage 'echo step >>src/edited'
    same "$(listed) / $(listed .conflict)" "src/edited src/mine / "
    sbx box apply
    same "$(xargs <src/edited)" "host step"
}

@test "a step is refused while the box has a folder that the host has removed" {
    mkdir dist
    stage_and_stay 'cd dist'
    rmdir dist && mkdir dist && echo host >dist/file
    run -125 stage 'cat dist/file'
    has "$output" "dist was removed on the host while in use"
    has "$output" "sbx box stop default"
    sbx box stop
    same "$(stage 'cat dist/file')" host
}

@test "a folder that only earlier steps have used may be replaced, and a file that they wrote" {
    mkdir dist
    stage_and_stay 'ls dist; echo step >file'
    sbx box apply
    stage 'ls dist; : >>file'
    rmdir dist && mkdir dist && echo host | tee dist/file >file
    same "$(stage 'cat dist/file file' | xargs)" "host host"
}

@test "the folder in which a step began is not in use once its processes have left it" {
    mkdir dist
    (cd dist && sbx -C "$WORK" --stage -c 'cd /; sleep 60 &>/dev/null &')
    rmdir dist && mkdir dist && touch dist/file
    same "$(stage 'ls dist')" file
}

# bats test_tags=containment
@test "a step sees the host's new version of a guarded file, and cannot write to it" {
    echo old >Makefile
    sbx --stage --guard Makefile -c 'sleep 60 &>/dev/null &'
    sed -i s/old/host/ Makefile
    same "$(stage 'cat Makefile')" host
    run -1 stage 'echo step >>Makefile'
    sbx box stop
    stage 'echo step >>Makefile'
}

# bats test_tags=containment
@test "a hidden file stays hidden when the host puts it in a folder that the box made" {
    sbx --stage --hide 'app/*.key' -c 'mkdir app; cd app; sleep 60 &>/dev/null &'
    sbx box apply
    echo secret | tee app/{my.key,plain} >/dev/null
    run sbx --stage --hide 'app/*.key' cat app/plain app/my.key
    same "$(grep -c secret <<<"$output")" 1
    sbx box stop
    run sbx --stage --hide 'app/*.key' cat app/plain app/my.key
    same "$(grep -c secret <<<"$output")" 1
}

@test "a step lists the host's new file in a folder that a process is reading" {
    mkdir folder && touch folder/old
    stage 'touch folder/step; python3 -c "import os, time
entries = os.scandir(\"folder\"); next(entries); os.mkdir(\"/tmp/up\"); time.sleep(60)" &>/dev/null &'
    eventually stage 'test -e /tmp/up'
    touch folder/host
    same "$(stage 'ls folder' | xargs)" "host old step"
}

# bats test_tags=containment
@test "after an apply, a live box sees what the host does to the applied files and folders" {
    mkdir remade
    echo old | tee edited deleted remade/old >/dev/null
    stage_and_stay 'rm -r deleted remade; mkdir -p remade lost app/src
        echo step | tee edited lost/file app/src/{main,spare} >/dev/null; cd app/src'
    sbx box apply
    mkdir app/lib
    echo host | tee edited deleted remade/new app/{src/main,src/new,lib/new} >/dev/null
    rm -r lost app/src/spare
    same "$(stage 'find . | sort; grep -r . | sort')" "$(find . | sort; grep -r . | sort)"
    same "$(listed)" ""
    stage 'echo again | tee -a edited app/lib/new >/dev/null; rm app/src/main'
    same "$(stage 'ls app/src') / $(listed)" "new / app/lib/new app/src/main edited"
    sbx box stop
    sbx box apply
    [[ ! -e app/src/main ]]
    same "$(cat edited app/lib/new | xargs)" "host again host again"
}

@test "a box with other changes sees the host's new file in a folder that it remade and applied" {
    mkdir dist && touch dist/old
    stage 'rm -r dist; mkdir dist; touch dist/step other'
    sbx box apply -- dist
    touch dist/host
    same "$(stage 'ls dist' | xargs) / $(listed)" "host step / other"
}

@test "what a process writes to an applied file that it has open is kept" {
    stage '(exec >log; echo one; touch /tmp/up; until [[ -e /tmp/go ]]; do sleep 0.02; done
        echo two; touch /tmp/done) 2>/dev/null & sleep 60 &>/dev/null &'
    eventually stage 'test -e /tmp/up'
    sbx box apply
    echo host >log
    eventually stage 'touch /tmp/go; test -e /tmp/done'
    same "$(stage 'cat log' | xargs) $(listed .conflict)" "one two log"
}

@test "a running step that read the old version has a conflict, though a later step sees the new" {
    echo old >file
    during_step 'exec 4<file' 'sed -i s/old/host/ file; same "$(stage "cat file")" host' \
        'sed s/old/step/ <&4 >new; mv new file'
    same "$(listed .conflict)" file
}

@test "a step leaves a stopped background process stopped, and the others running" {
    stage 'sleep 60 & echo $! >/tmp/stopped; sleep 60 & echo $! >/tmp/running'
    # Not in that step, whose end under gVisor would send SIGHUP to a stopped job.
    stage 'kill -STOP $(</tmp/stopped)'
    eventually stage 'grep -q "^State:.[Tt]" /proc/$(</tmp/stopped)/status'
    stage 'grep -q "^State:.[Tt]" /proc/$(</tmp/stopped)/status
        grep -q "^State:.[RSD]" /proc/$(</tmp/running)/status'
}

@test "a box that has packed git's objects sees the host's new ones while live, and past a snapshot" {
    git_setup
    commit_many second
    stage_and_stay 'git repack -qd'
    commit_many third
    same "$(stage 'git fsck --no-dangling; git log -1 --format=%s')" third
    stage 'git repack -qd'
    sbx box fork default other
    commit_many fourth
    same "$(sbx -b other -c 'git fsck --no-dangling && git log -1 --format=%s')" fourth
    sbx box apply other
    git fsck --no-dangling
}

@test "a live box sees the host's changes to git's settings, and keeps its own" {
    git_setup
    stage_and_stay 'git config user.name Step'
    git remote add origin https://user:password@example.com/project
    same "$(stage 'git config user.name; git remote' | xargs)" "Step origin"
    lacks "$(stage 'git remote -v')" password
    sbx box apply
    git config user.name Host
    same "$(stage 'git config user.name')" Host
}

@test "applies beside steps that append to one file meet no conflict, and lose no line" {
    local loops=()
    stage_and_stay 'touch a'
    for _ in 1 2 3 4; do
        for _ in {1..15}; do stage 'echo x >>a'; done 3>&- &
        loops+=($!)
    done
    until has_ended "${loops[3]}"; do sbx box apply; done
    wait "${loops[@]}"
    sbx box apply
    same "$(wc -l <a)" 60
}

@test "a file that a killed apply wrote is no conflict when a step changes it again" {
    echo old | tee a z >/dev/null
    stage 'echo one | tee a z >/dev/null'
    for call in {1..9}; do
        run -137 strace -o /dev/null -e "inject=utimensat:signal=KILL:when=$call" sbx box apply
        [[ $(<a) == old ]] || break
    done
    same "$(cat a z | xargs)" "one old"
    stage 'echo two >>a'
    sbx box apply
    same "$(cat a z | xargs)" "one two one"
}

@test "a secret that the host adds to an applied file is masked" {
    stage_and_stay 'echo API_TOKEN= >.env'
    sbx box apply
    echo API_TOKEN=hunter2 >.env
    same "$(sbx -q --stage cat .env)" API_TOKEN=masked
    echo PORT=80 >>.env
    same "$(sbx -q --stage cat .env | xargs) / $(listed)" "API_TOKEN=masked PORT=80 / "
    sbx box stop default
    same "$(sbx -q --stage --unmask .env head -1 .env)" API_TOKEN=hunter2
}

@test "the stage's copy of a masked file stays masked when the host deletes its own" {
    stage_and_stay 'mkdir app; cd app; touch file'
    sbx box apply
    echo API_TOKEN=hunter2 >app/.env
    stage 'exec 4>>~/seen; (for i in {1..200000}; do read -r line <app/.env || continue
        [[ $line == "$last" ]] || echo "$line" >&4; last=$line; done) &>/dev/null &'
    eventually stage 'test -s ~/seen'
    rm app/.env
    stage true
    same "$(stage 'cat ~/seen')" API_TOKEN=masked
    stage 'test ! -e app/.env'
}

@test "a settings file that a step deleted is not said to be masked, until the host has it again" {
    echo PORT=80 >.env
    stage_and_stay 'rm .env'
    same "$(stage true 2>&1)" ""
    sbx box apply
    echo API_TOKEN=hunter2 >.env
    same "$(sbx -q --stage cat .env)" API_TOKEN=masked
}
