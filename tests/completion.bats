#!/usr/bin/env bats
# Completion, by pressing Tab in the real shells, and the answers that they rest on.
# shellcheck disable=SC2016,SC2154

load lib/common

# What is typed, and what the line is after Tab.
CASES=(
    'sbx doct' 'sbx doctor'
    'sbx box snaps' 'sbx box snapshot'
    'sbx --no-proj' 'sbx --no-project'
    'sbx -p untr' 'sbx -p untrusted'
    'sbx --profile=min' 'sbx --profile=mine'
    'sbx -qb alp' 'sbx -qb alpha'
    'sbx box rm alp' 'sbx box rm alpha'
    'sbx --on-deny ki' 'sbx --on-deny kill'
    'sbx -r note' 'sbx -r notes.txt'
    'sbx --read=note' 'sbx --read=notes.txt'
    'sbx -C nest' 'sbx -C nested/'
    'sbx -t 5 sha256su' 'sbx -t 5 sha256sum'
    'sbx -a db:5432 --time=5 git cherry-pi' 'sbx -a db:5432 --time=5 git cherry-pick'
    'sbx policy learn -o x -- git cherry-pi' 'sbx policy learn -o x -- git cherry-pick'
)

# completes_in SHELL...: Ctrl-T, which each test binds, moves the line to the file $OUTSIDE/lines.
completes_in() {
    local i expected=()
    mkdir -p nested ~/.config/sbx/profiles
    touch notes.txt nest.txt ~/.config/sbx/profiles/mine.ini "$OUTSIDE/lines"
    sbx -b alpha true
    pane new-session -d -x 200 env "PATH=$PATH" "OUT=$OUTSIDE/lines" "$@"
    eventually shows 'ready>'
    for ((i = 0; i < ${#CASES[@]}; i += 2)); do
        pane send-keys -l "${CASES[i]}" \; send-keys Tab C-t
        expected+=("${CASES[i + 1]}")
        eventually has_lines ${#expected[@]}
    done
    same "$(sed 's/ $//' "$OUTSIDE/lines")" "$(printf '%s\n' "${expected[@]}")"
}

pane() { tmux -f /dev/null -S "$OUTSIDE/tmux" "$@"; }
shows() { [[ $(pane capture-pane -p) == *"$1"* ]]; }
has_lines() { (($(wc -l <"$OUTSIDE/lines") == $1)); }
offers() { sbx help --complete "$@" | tail -n +2 | cut -f1; }

teardown() {
    [[ ! -S $OUTSIDE/tmux ]] || pane kill-server
    common_teardown
}

@test "bash completes verbs, options, profiles, boxes, files and the wrapped command" {
    cat >~/rc <<END
. /usr/share/bash-completion/bash_completion
. "$BUILD/packaging/sbx"
bind -x '"\C-t": echo "\$READLINE_LINE" >>"\$OUT"; READLINE_LINE='
PS1='ready>'
END
    completes_in bash --rcfile ~/rc
}

@test "zsh completes the same" {
    cat >~/.zshrc <<END
fpath+=("$BUILD/packaging")
autoload compinit && compinit -uD
note() { print -r -- "\$BUFFER" >>"\$OUT"; BUFFER= }
zle -N note && bindkey '^T' note
PS1='ready>'
END
    completes_in zsh -d
}

@test "fish completes the same" {
    # Without this folder, fish starts to read every manual page in the background.
    mkdir -p ~/.local/share/fish/generated_completions ~/.cache/fish/generated_completions
    completes_in fish -C "source '$BUILD/packaging/sbx.fish'" -C '
        function fish_prompt; echo "ready>"; end
        bind \ct "commandline >>\$OUT; commandline -r \"\""'
}

@test "every verb, sub-verb and option of the help is offered" {
    local verb subs option
    same "$(offers '' | grep -vx help | sort)" "$(sbx help | awk '/^ +sbx [a-z]/ && $2 != "help" { print $2 }' | sort -u)"
    while read -r verb subs; do
        same "$(offers "$verb" '' | sort)" "$(tr '|' '\n' <<<"$subs" | sort)"
    done < <(sbx help | awk '/^ +sbx [a-z]+ [a-z]+\|/ { print $2, $3 }')
    run -0 offers --
    for option in $(sbx help | grep -oP '^  (-., |    )\K--[a-z-]+'); do
        has $'\n'"$output"$'\n' $'\n'"$option"$'\n'
    done
    has "$output" --memory
    same "$(offers box ls --j)" --json
    same "$(offers box rm --j)" --json
    same "$(offers box stop --j)" ""
}

@test "options end where the command begins, and a switch takes no word" {
    same "$(sbx help --complete --nested grep -)" "command 2"
    same "$(sbx help --complete -- box '')" "command 2"
    same "$(sbx help --complete run -t 5 '')" "command 4"
    same "$(offers --nested=y)" --nested=yes
    same "$(offers audit approve 1 al)" always
    run -125 sbx help --complete
}

@test "boxes are those of the workspace on the line, and an untrusted project stops nothing" {
    sbx -C "$OUTSIDE" -b far true
    sbx -b near true
    echo nonsense >.sbx.ini
    same "$(offers -b '')" near
    same "$(offers -C "$OUTSIDE" -b '')" far
    rm .sbx.ini
}
