#!/usr/bin/env bats
# The manual's links, and the pages and source files that are named anywhere, lead somewhere.
# shellcheck disable=SC2016,SC2154

load lib/common

# anchors PAGE: its headings, spelled as GitHub spells them in a link.
anchors() {
    sed -n '/^```/,/^```/d; s/^##* //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd '[:alnum:]_\n-'
}

# broken_links PAGE...
broken_links() {
    local page link target
    grep -oHP '\]\(\K(?!https?:)[^)]+' "$@" | while IFS=: read -r page link; do
        target=${page%/*}/${link%%#*}
        [[ $link != \#* ]] || target=$page
        if [[ ! -f $target ]] || [[ $link == *#* && $'\n'$(anchors "$target")$'\n' != *$'\n'"${link#*#}"$'\n'* ]]; then
            echo "${page##*/}: $link"
        fi
    done
}

# missing PATTERN PATH...: the matches that are no file of the source tree.
missing() {
    local name
    grep -rohIP "$@" | sort -u | while read -r name; do
        [[ -e $SOURCE/$name ]] || echo "$name"
    done
}

@test "a link to a missing page or heading is found" {
    printf '# A `b`, c\n[1](#a-b-c) [2](page.md#a-b-c) [3](#a-b) [4](gone.md)\n' >page.md
    same "$(broken_links ./page.md)" $'page.md: #a-b\npage.md: gone.md'
}

@test "every link and anchor of the manual exists" {
    same "$(broken_links "$SOURCE/README.md" "$SOURCE"/docs/*.md)" ""
}

@test "the README lists every page" {
    local page
    for page in "$SOURCE"/docs/*.md; do
        has "$(grep '^|' "$SOURCE/README.md")" "(docs/${page##*/})"
    done
}

@test "every page that the code names exists" {
    same "$(missing '(?<![\w/])docs/[\w-]+\.md' \
        "$SOURCE"/{*.[ch],action.yml,bench,debian,man,packaging,profiles,scripts,src,tests})" ""
}

@test "every source file and script that the manual names exists" {
    same "$(missing '(?<=`)(bench|scripts|src|tests)/[\w./-]+(?=[` ])' "$SOURCE"/{README.md,docs})" ""
}

@test "the table of back ends is sbx's own (scripts/isolation-table --write renews it)" {
    run -0 "$SOURCE/scripts/isolation-table"
    has "$output" '| `rootfs` | yes | no: '
    same "$output" "$(<"$SOURCE/docs/isolation.md")"
}

# unproven PAGE: the rows that name no test, and the names that no test has.
unproven() {
    local rows word names
    rows=$(grep -P '^\| (?!promise \|)' "$1")
    grep -vP '\| `[^|]*\.bats`: "[^|]*\|$' <<<"$rows" | cut -d'|' -f2
    grep -oP '(`[^`|]+`|"[^"|]+")(?=[^|]*\|$)' <<<"$rows" | while read -r word; do
        if [[ $word == '"'* ]]; then
            [[ $names == *"${word:1:-1}"* ]] || echo "$word"
        else
            names=$(grep -s '^@test' "$SOURCE/tests/${word:1:-1}") || (($? == 1)) || echo "$word"
        fi
    done
}

@test "every promise of the security page names a test that exists" {
    same "$(unproven "$SOURCE/docs/security.md")" ""
    printf '| %s | how | %s |\n' bare '`docs.bats`' lost '`docs.bats`: "every promise", "no such"; `gone.c`' >page.md
    same "$(unproven page.md)" $' bare \n"no such"\n`gone.c`'
}

# misstated PAGE: the rows of the auditor's table whose count of lines is off by more than a tenth.
misstated() {
    local what paths stated lines
    sed -n '/^| to trust/,/^$/p' "$1" | tail -n +3 | tr -d '`,' | while IFS='|' read -r _ what paths stated _; do
        [[ $stated ]] || continue
        # shellcheck disable=SC2086  # several paths, with wildcards
        lines=$(cd "$SOURCE" && find $paths -name '*.[ch]' -exec cat {} + | wc -l)
        ((10 * stated >= 9 * lines && 10 * stated <= 11 * lines)) || echo "$what: $lines"
    done
}

@test "the sizes of what an auditor must read are true" {
    same "$(misstated "$SOURCE/docs/architecture.md")" ""
    printf '| to trust |\n|---|\n| wrong | `sbx.c` | 5,000 |\n' >page.md
    has "$(misstated page.md)" wrong
}
