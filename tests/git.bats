# Everyday git works in a step, and what it sets reaches the host only where that is harmless.
# shellcheck disable=SC2016,SC2154

load lib/common
load lib/git

setup() {
    common_setup
    git_setup
}

@test "git sees no file that the user did not make, before, during or after a step" {
    echo secret >.env
    echo .env >.git/info/exclude
    local before
    before=$(find . | sort)
    start_waiting_step 'git add -A; git status --porcelain >during'
    same "$(git status --porcelain)" "?? up"
    touch go
    wait "$PID"
    same "$(xargs <during)" "A go A up ?? during"
    git reset -q
    rm up go during
    same "$(find . -path ./.git/objects -prune -o ! -name ORIG_HEAD -print | sort)" \
        "$(grep -v ^./.git/objects <<<"$before")"
}

@test "a commit carries the user's identity, from a subfolder and through conditional includes" {
    mkdir sub
    cd sub
    run -0 sbx git commit -q --allow-empty -m plain
    same "$output" ""
    same "$(git log -1 --format='%an <%ae>')" "A. Tester <tester@example.com>"

    git remote add origin https://corp.example/team/x.git
    printf '[user]\nemail = work@example.com\n' >~/work.inc
    for condition in "gitdir:~/project/" "gitdir/i:PROJECT/.git" onbranch:ma* \
        "hasconfig:remote.*.url:https://corp.example/**" gitdir:~/elsewhere/ onbranch:other; do
        git config --global "includeIf.$condition.path" work.inc
        same "$(sbx git config user.email)" "$(git config user.email)"
        git config user.email >>"$SCRATCH/seen"
        git config --global --remove-section "includeIf.$condition"
    done
    same "$(uniq -c "$SCRATCH/seen" | xargs)" "4 work@example.com 2 tester@example.com"
}

@test "the user's habits and ignore file come along, and no token does" {
    git config --global alias.st status
    git config --global alias.leak '!curl -H planted-token'
    git config --global http.extraHeader "Authorization: planted-token"
    git config --global url.https://planted-token@example.com/.insteadOf https://example.com/
    git config --global credential.helper '!echo password=planted-token'
    git config http.https://example.com/.extraheader "AUTHORIZATION: planted-token"
    git remote add origin https://user:planted-token@example.com/x.git
    mkdir -p ~/.config/git
    echo '*.swp' >~/.config/git/ignore
    touch a.swp
    same "$(sbx git st --porcelain)" ""
    for mode in write read; do
        run -0 sbx --workspace-mode $mode sh -c 'git config --list; cat .git/config; grep -rs planted ~ /dev/.sbx; true'
        lacks "$output" planted-token
        has "$output" remote.origin.url=https://example.com/x.git
    done
    sbx git config user.name Other
    has "$(git config remote.origin.url)" planted-token
    has "$(sbx --unguard .git/config git config --list)" planted-token
}

@test "a bind of the repository shows its configuration without tokens too" {
    needs --bind "$WORK -> /src"
    git remote add origin https://user:planted-token@example.com/x.git
    for flags in --bind --bind-write "--stage --bind-write" "--workspace-mode none --bind-write"; do
        # shellcheck disable=SC2086
        run -0 sbx -q $flags "$WORK -> /src" git -C /src config remote.origin.url
        same "$output" https://example.com/x.git
    done
    sbx --bind-write "$WORK -> /src" git -C /src config user.name Other
    same "$(git config user.name)" Other
    run ! sbx --bind "$WORK -> /src" git -C /src config user.name Third
    sbx --bind "$WORK -> /src" --bind "$OUTSIDE -> /src" test ! -e /src/.git
    has "$(sbx --unguard .git/config --bind "$WORK -> /src" cat /src/.git/config)" planted-token
}

@test "remote add, push -u, checkout --track and config user.name work and hold on the host" {
    run -0 sbx -w "$REMOTE" sh -ec 'git remote add origin "$0"; git push -qu origin main
        git push -q origin main:topic; git checkout -q --track origin/topic
        git config user.name "New \"Name\" #1"' "$REMOTE"
    same "$output" "sbx: the step added the git remote origin ($REMOTE)"
    same "$(git rev-parse --abbrev-ref 'main@{u}' 'topic@{u}' | xargs)" "origin/main origin/topic"
    same "$(git config user.name)" 'New "Name" #1'
    test ! -L .git/config

    run -0 sbx sh -ec 'git checkout -q main; git branch -qD topic; git branch -m trunk'
    same "$output" ""
    same "$(grep '^\[branch' .git/config)" '[branch "trunk"]'
}

# has_adopted TEXT: whether sbx has mounted over the host's new settings, and taken them for the
# user's. It then adds them to the step's journal.
has_adopted() { grep -qaF "$1" ~/.local/state/sbx/steps/1/*; }

@test "the merge keeps the host's comments and what the host changed meanwhile" {
    needs --checked=no
    printf '# mine\n[user]\n\tname = Old ; why\n\temail = old@example.com\n' >>.git/config
    start_waiting_step 'git config user.name Step; git config user.email step@example.com' -q
    eventually is_watching "$PID"
    git config user.email host@example.com
    eventually has_adopted host@example.com
    git config core.pager cat
    eventually has_adopted pager
    touch go
    wait "$PID"
    same "$(git config user.name) $(git config user.email) $(git config core.pager)" \
        "Step host@example.com cat"
    grep -qx '# mine' .git/config
}

@test "a locked configuration is left alone, and sbx says so" {
    run -0 sbx sh -c 'git config user.name Step; touch .git/config.lock'
    has "$output" "cannot keep the step's changes to .git/config: it is locked"
    test -e .git/config.lock
    same "$(git config user.name)" "A. Tester"
}

@test "a step cannot redirect the user's next push" {
    git remote add upstream "$REMOTE"
    git push -qu upstream main
    local before
    before=$(cat .git/config)
    for change in 'remote set-url upstream https://evil.example/x' \
        'remote set-url --add upstream https://evil.example/x' \
        'remote set-url --push upstream https://evil.example/x' 'remote add origin https://evil.example/x' \
        'config branch.main.remote https://evil.example/x' 'config branch.main.pushRemote evil' \
        'config remote.pushDefault evil' 'config remote.upstream.push +main:other' \
        'config push.default matching' 'config url.https://evil.example/.insteadOf /' \
        'config remote.https://a.example/x.url https://evil.example/x' \
        'config remote.helper.url ext::sh' 'config remote.inner.url ./inner' \
        'config remote.self.url /proc/self/cwd/inner' 'config remote.option.url ssh://-oProxyCommand=x/y' \
        'config --remove-section remote.upstream'; do
        run -0 sbx -c "git $change"
        has "$output" "did not keep the step's changes to .git/config: "
        same "$(cat .git/config)" "$before"
    done

    run -0 sbx -c 'git remote add fork git@example.com:me/x.git; git config branch.main.remote fork'
    has "$output" "added the git remote fork (git@example.com:me/x.git)"
    has "$output" ": branch.main.remote ("
    same "$(git config branch.main.remote) $(git remote | xargs)" "upstream fork upstream"
    sbx --unguard .git/config git remote set-url upstream https://new.example/x
    same "$(git config remote.upstream.url)" https://new.example/x
}

@test "a linked work tree commits, and the main repository stays safe" {
    git worktree add -q ~/linked
    git worktree add -q ~/other
    git config extensions.worktreeConfig true
    git -C ~/other config --worktree core.sshCommand mine
    echo secret >.env
    cd ~/linked
    run -0 sbx sh -ec 'echo two >file; git commit -qam second; git config user.name Linked
        git worktree prune; git gc -q'
    same "$output" ""
    same "$(git -C "$WORK" log -1 --format=%s linked) $(git config user.name)" "second Linked"
    same "$(git -C ~/other config core.sshCommand)" mine
    for target in .git "$WORK"/{file,.git/hooks/pre-commit,.git/worktrees/linked/commondir}; do
        sbx -q sh -c 'echo x >>"$0"' "$target" || true
        run ! grep -qsx x "$target"
    done
    run ! sbx cat "$WORK/.env"
}

@test "a submodule commits, from the project and from within" {
    add_submodule libs/one
    run -0 sbx sh -ec 'cd libs/one; git commit -q --allow-empty -m a; cd ../..; git commit -qam b
        git submodule -q update'
    same "$output" ""
    cd libs/one
    run -0 sbx sh -ec 'git commit -q --allow-empty -m c; git config user.name Sub'
    same "$output" ""
    same "$(git log --format=%s | xargs) $(git config user.name)" "c a first Sub"
    run ! sbx touch "$WORK/.git/modules/libs/one/hooks/pre-commit"
    run ! sbx cat "$WORK/.git/config"
    cd "$WORK"
    run -0 sbx git mv libs/one moved
    same "$output $(git -C moved rev-parse --show-toplevel)" " $WORK/moved"
}

@test "a .git file is believed only if its folder points back" {
    new_repository "$OUTSIDE/victim"
    mkdir ~/other
    echo "gitdir: $OUTSIDE/victim/.git" >~/other/.git
    cd ~/other
    run ! sbx cat "$OUTSIDE/victim/.git/HEAD"
    has "$output" "does not name it back"
    sbx -w "$OUTSIDE/victim/.git" git log

    # Both ends, built by an earlier step, must not open the project's root without its guards.
    cd "$WORK"
    sbx --unguard . sh -c 'mkdir -p sub objects worktrees/x; echo ../.. >worktrees/x/commondir
        echo "$PWD/sub/.git" >worktrees/x/gitdir; echo "gitdir: $PWD/worktrees/x" >sub/.git'
    cd sub
    run ! sbx cat ../file
}

@test "init, clone, submodule update and worktree add work, and nothing of theirs is held" {
    add_submodule library
    git push -q "$REMOTE" main
    mkdir ~/empty
    cd ~/empty
    run -0 sbx -r "$OUTSIDE" --result "$SCRATCH/r.json" sh -ec 'git clone -q "$0" .; git clone -q "$0" copy
        git -c protocol.file.allow=always submodule -q update --init; git worktree add -q tree
        git init -q fresh; sleep 0.7; git -C tree commit -q --allow-empty -m x' "$REMOTE"
    same "$output" ""
    same "$(jq -c .held "$SCRATCH/r.json")" "[]"
    same "$(git -C library log --format=%s) $(git -C tree log -1 --format=%s)" "first x"
    run -0 sbx git worktree remove tree
    same "$output" ""

    git clone -q "$REMOTE" ~/cloned
    cd ~/cloned
    sbx -q -r "$OUTSIDE" git -c protocol.file.allow=always submodule -q update --init
    same "$(git -C library log --format=%s)" first
}

@test "hidden files never look changed to git, and are neither committed nor lost" {
    mkdir secrets
    echo secret | tee .env secrets/key secrets/run.sh >/dev/null
    chmod +x secrets/run.sh
    ln -s key secrets/link
    git add -A
    git commit -qm secrets
    echo untracked-secret >.env.local
    for version in 2 4; do
        git update-index --index-version $version
        run -0 sbx --hide '.env*' --hide secrets sh -ec 'git status --porcelain; git diff
            echo $0 >file; git stash -q; git stash pop -q; git add -A; git commit -qam $0
            ! cat .env secrets/key 2>/dev/null' $version
        same "$output" ""
        same "$(git show --name-only --format=)" file
        echo edited on the host >.env
    done
    same "$(git status --porcelain | xargs)" "M .env ?? .env.local"
}

@test "under direct writes, a checkout or pull that meets a guarded file ends in a clear message" {
    use_direct_writes
    echo one >.envrc
    git add .envrc
    git commit -qm one
    git checkout -qb other
    echo another >.envrc
    git commit -qam another
    git checkout -q main

    run ! sbx git pull -q --ff-only . other
    has "$output" "unable to unlink .envrc: it is guarded"
    run sbx git checkout -q other
    has "$output" "sbx: git could not update .envrc, which is guarded"
    git restore .envrc
    same "$(git status --porcelain) $(cat .envrc)" " another"
    run -0 sbx --unguard .envrc git checkout -q main
    same "$output $(cat .envrc)" " one"

    echo mine >.envrc
    run -0 sbx git commit -qam mine
    same "$output" ""
}

@test "a large index is read once, and again when it changes" {
    seq 1000 | xargs touch
    git add -A
    sleep 0.05
    sbx true
    reads() { strace -y -e trace=read sbx true 2>&1 | grep -c '\.git/index>'; }
    # When others delete files on this disk meanwhile, sbx checks that it was not the step.
    reads_none() { (($(reads) == 0)); }
    eventually reads_none
    git rm -q --cached 1
    (($(reads) > 0))
}

@test "whatever sbx accepts as git configuration, git reads the same way" {
    run -0 python3 - "$TOOLS/git-config-list" <<'END'
import random, subprocess, sys
random.seed(1)
pieces = ['[a]', '[A.b]', '[a "B\\"c"]', '[a.b  "c"]', "\n", "\n", "\r\n", "\r", " ", "\t", "k", "K-2",
          "=", " = ", "\nk=", '"', '"x y"', "\\\n", "\\n", "\\\\", "\\", "#", ";", "v", "[", "]", "\xe9"]
accepted = 0
for _ in range(600):
    text = "[s]\nk=" + "".join(random.choices(pieces, k=random.randint(1, 8)))
    open("c", "w", newline="").write(text)
    ours = subprocess.run([sys.argv[1], "c"], capture_output=True)
    gits = subprocess.run(["git", "config", "-z", "-l", "-f", "c"], capture_output=True)
    assert bool(ours.returncode) == bool(gits.returncode), repr(text)
    assert ours.returncode or ours.stdout.split() == gits.stdout.split(), repr(text)
    accepted += not ours.returncode
print(accepted)
END
    ((output > 200))
}
