# The user's hooks, filters and checks apply to git in a step, or git fails and names the cure.
# shellcheck disable=SC2016,SC2154,SC2317,SC2088

load lib/common
load lib/git

setup() {
    common_setup
    git_setup
    TOKEN=ghp_$(printf 'aB3%.0s' {1..12})
}

# script PATH TEXT
script() {
    mkdir -p "${1%/*}"
    printf '#!/bin/sh\n%s\n' "$2" >"$1"
    chmod +x "$1"
}

# A pre-commit hook that refuses a file named "bad".
check_script() {
    script "$1" '! test -e bad || { echo refused by the hook >&2; exit 1; }'
}

hook_decides() {
    run ! step "$@" -c 'touch bad; git commit -q --allow-empty -m bad; s=$?; rm bad; exit $s'
    has "$output" "refused by the hook"
    run -0 step "$@" git commit -q --allow-empty -m good
    same "$output $(git log --format=%s | xargs)" " good first"
}

# commit_needs PATH: a commit fails and names the path, and with that granted the hook decides.
commit_needs() {
    run ! sbx git commit -q --allow-empty -m unchecked
    has "$output" "(add --read $1)"
    KIND=plain hook_decides --read "$1"
    git reset -q --hard HEAD~
}

is_filtered() {
    run -0 step "$@" -c 'echo plain >a.enc; git add a.enc; git commit -qm filtered'
    same "$output $(git cat-file blob HEAD:a.enc)" " cynva"
}

@test "the user's filter and attributes apply to what a step commits" {
    script ~/tools/rot 'tr a-z n-za-m'
    git config --global filter.rot.clean '~/tools/rot'
    git config --global filter.rot.smudge 'sh "$HOME/tools/rot"'
    git config --global filter.rot.required true
    mkdir -p ~/.config/git
    echo '*.enc filter=rot' >~/.config/git/attributes
    with_each_git in_each_kind_of_step is_filtered

    mv ~/.config/git/attributes ~/attributes
    git config --global core.attributesFile ':(optional)~/attributes'
    echo PASSWORD=hunter2 >masked.env
    in_each_kind_of_step is_filtered --mask masked.env
}

@test "a filter that cannot work inside fails the commit, though it is not marked as required" {
    echo '*.enc filter=rot' >.gitattributes
    echo n-za-m >~/key
    for scope in --global --local; do
        git config $scope filter.rot.clean 'k=$(cat ~/key) && tr a-z $k'
        run ! sbx -c 'echo plain >a.enc; git add a.enc'
        has "$output" "clean filter 'rot' failed"
        KIND=plain is_filtered --read ~/key
        sbx -c 'rm a.enc; git checkout -q a.enc'
        git reset -q --hard HEAD~
        git config $scope --remove-section filter.rot
    done
}

@test "hooks in the user's core.hooksPath run in a step, with their links and the files beside them" {
    check_script ~/dotfiles/more/check
    script ~/hooks/pre-commit '. "${0%/*}/lib/common.sh"'
    script ~/hooks/lib/common.sh '# password: checks for them
        TOKEN_PATTERN="ghp_[A-Za-z0-9]{36}|AKIA[0-9A-Z]{16}|password\s*="
        ~/hooks/linked'
    script ~/dotfiles/linked 'for each in ~/hooks/more.d/*; do ! test -e $each || $each || exit; done'
    ln -s ../dotfiles/linked ~/hooks/linked
    ln -s ../dotfiles/more ~/hooks/more.d
    git config --global core.hooksPath '~/hooks'
    with_each_git in_each_kind_of_step hook_decides
    run ! sbx touch ~/hooks/pre-push
}

@test "hooks that the user's configuration defines run in a step" {
    use_conda_package "$SBX_NEW_GIT"
    check_script ~/tools/check
    git config --global hook.check.event pre-commit
    git config --global hook.check.command '~/tools/check --staged'
    in_each_kind_of_step hook_decides
}

@test "the hooks of the user's template run in a new repository, and stay there" {
    check_script ~/template/hooks/pre-commit
    git config --global init.templateDir '~/template'
    make_two() {
        run step -c 'git init -q new; git init -q edited; echo "# more" >>edited/.git/hooks/pre-commit
            cd new; touch bad; ! git commit --allow-empty -m bad'
        has "$output" "refused by the hook"
        has "$output" " edited/.git/hooks/pre-commit"
        test -x new/.git/hooks/pre-commit
        run ! grep -q more edited/.git/hooks/pre-commit
    }
    with_each_git in_each_kind_of_step make_two
}

@test "settings apply from the system's file, and from an include whose condition a step makes true" {
    check_script ~/hooks/pre-commit
    git config -f ~/hooks.inc core.hooksPath '~/hooks'
    GIT_CONFIG_SYSTEM=~/hooks.inc KIND=plain hook_decides
    touch bad
    git config --global includeIf.onbranch:release.path hooks.inc
    git config --global includeIf.gitdir:./project/new/.path hooks.inc
    sbx git commit -q --allow-empty -m unchecked
    for move in 'git init -q new; cd new; touch bad' 'git switch -qc release'; do
        run ! sbx -c "$move; git commit -q --allow-empty -m bad"
        has "$output" "refused by the hook"
    done

    git config -f ~/work.inc user.email work@example.com
    git config --global 'includeIf.gitdir:~/work/.path' work.inc
    run ! sbx grep -rs work@example ~/.gitconfig /dev/.sbx/git
    use_conda_package "$SBX_NEW_GIT"
    git config --global 'includeIf.worktree:~/project.path' work.inc
    same "$(sbx git config user.email)" work@example.com
}

@test "a hook outside that only the repository names is not shown, and fails the commit with the cure" {
    check_script ~/hooks/pre-commit
    ln -s ~/hooks/pre-commit .git/hooks/pre-commit
    commit_needs ~/hooks/pre-commit
    rm -r .git/hooks
    ln -s ~/hooks .git/hooks
    commit_needs ~/hooks
    rm .git/hooks
    git config core.hooksPath ../hooks
    commit_needs ~/hooks
    git config --unset core.hooksPath
    git config -f ~/shared.inc core.hooksPath ~/hooks
    git config -f ~/shared.inc http.extraHeader "Authorization: $TOKEN"
    git config include.path ~/shared.inc
    commit_needs ~/hooks
    lacks "$(sbx cat ~/shared.inc)" "$TOKEN"
}

# bats test_tags=containment
@test "a link or an include among the project's files shows the step nothing of what it names" {
    git config -f ~/other.inc user.name Private
    git config include.path ../shared.inc
    for plant in 'ln -s ~/other.inc shared.inc' 'git config -f shared.inc include.path ~/other.inc'; do
        eval "$plant"
        run ! sbx -c 'cat ~/other.inc; git config user.name; echo text >new; git add new'
        lacks "$output" Private
        has "$output" "(add --read $HOME/other.inc)"
        same "$(sbx -r ~/other.inc git config user.name)" Private
        rm shared.inc
    done
    git config --add include.path ~/other.inc
    same "$(sbx git config user.name)" Private

    check_script ~/tools/pre-commit
    check_script ~/tools/private-tool
    git config core.hooksPath hooks
    ln -s ~/tools hooks
    same "$(sbx ls ~/tools)" pre-commit
}

@test "attributes outside that only the repository names fail an add with the cure" {
    echo '*.enc filter=rot' >~/attributes
    git config core.attributesFile ~/attributes
    git config filter.rot.clean 'tr a-z n-za-m'
    run ! sbx -c 'echo plain >a.enc; git add a.enc'
    has "$output" "(add --read $HOME/attributes)"
    KIND=plain is_filtered --read ~/attributes
    git config core.excludesFile ~/attributes
    has "$(sbx true 2>&1)" "git inside will not ignore what $HOME/attributes lists"
}

# bats test_tags=containment
@test "no credential comes in with a hook or a filter, and git fails with the cure" {
    check_script ~/hooks/pre-commit
    git init -q ~/hooks
    git -C ~/hooks remote add origin "https://$TOKEN@example.com/hooks"
    git config --global core.hooksPath ~/hooks
    git config --global hooks.token "$TOKEN"
    no_token() {
        run sbx -c 'git config --list; grep -Rs ghp_ ~ /dev/.sbx/git*'
        lacks "$output" "$TOKEN"
    }
    no_token
    echo "TOKEN=$TOKEN" >~/hooks/settings
    no_token
    commit_needs ~/hooks

    git config --global --unset core.hooksPath
    echo '*.enc filter=rot' >.gitattributes
    git config --global filter.rot.clean "TOKEN=$TOKEN tr a-z n-za-m"
    no_token
    run ! sbx -c 'echo plain >a.enc; git add a.enc'
    has "$output" "(add --read $HOME/.gitconfig)"
    KIND=plain is_filtered --read ~/.gitconfig
}

@test "the user's checks of fetched objects and limits on pruning apply in a step" {
    new_repository "$OUTSIDE/bad"
    local commit
    commit=$(git -C "$OUTSIDE/bad" cat-file commit HEAD | sed 's/<tester@/tester@/' |
        git -C "$OUTSIDE/bad" hash-object --literally -w -t commit --stdin)
    echo "$commit" >"$OUTSIDE/bad/.git/refs/heads/main"
    git config --global transfer.fsckObjects true
    run ! sbx -r "$OUTSIDE" git fetch -q "$OUTSIDE/bad" main
    has "$output" "fsck error"
    echo "$commit" >~/skipped
    git config --global fetch.fsck.skipList ~/skipped
    sbx -r "$OUTSIDE" git fetch -q "$OUTSIDE/bad" main

    rm .git/FETCH_HEAD .git/objects/pack/*
    GIT_COMMITTER_DATE=2001-01-01T00:00 git branch old
    git config --global gc.reflogExpire never
    sbx git gc -q
    has "$(git reflog old)" "Created from"
}

@test "a box follows the user's hooks though a step changed its ~/.gitconfig, and a live one says to stop" {
    KIND=live step git config --global user.name Boxed
    check_script ~/hooks/pre-commit
    git config --global core.hooksPath ~/hooks
    run -125 sbx -b live git commit -q --allow-empty -m unchecked
    has "$output" "sbx box stop live"
    sbx box stop live
    KIND=live hook_decides
}

# bats test_tags=containment
@test "a hook or filter in the workspace is guarded, however the setting spells it" {
    use_conda_package "$SBX_NEW_GIT"
    script hk/pre-commit true
    git config -f ~/branch.inc core.hooksPath hk
    git config extensions.worktreeConfig true
    is_guarded() {
        run step -c 'echo x >>hk/pre-commit'
        has "$output" hk/pre-commit
        run ! grep -qx x hk/pre-commit
    }
    while read -r scope key value; do
        echo "$key = $value"
        git config "$scope" "$key" "$value"
        in_each_kind_of_step is_guarded
        git config "$scope" --unset "$key"
    done <<END
--local core.hooksPath :(optional)hk
--global core.hooksPath :(optional)~/project/hk
--local core.hooksPath ~$(id -un)/$(realpath --relative-to "$(getent passwd $UID | cut -d: -f6)" hk)
--local core.fsmonitor :(optional)hk/pre-commit
--local hook.x.command hk/pre-commit --all
--local filter.x.clean A=b sh hk/pre-commit
--global includeIf.onbranch:other.path branch.inc
--worktree include.path ~/branch.inc
END
    sbx -c 'echo x >>hk/pre-commit'

    git config core.hooksPath ':(optional)missing'
    run -0 sbx -c 'cp -r hk missing; cp -r hk ":(optional)missing"'
    is_held missing/pre-commit ':(optional)missing/pre-commit'
}
