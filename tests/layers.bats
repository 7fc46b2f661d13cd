#!/usr/bin/env bats
# Includes point one way, down the source table of docs/architecture.md, and no export is idle.

load lib/common

# upward TABLE FILE...: prints each file whose own folder has no row, and each include of a higher
# row's header. A header belongs to the longest path in the table that it lies in.
# shellcheck disable=SC2016
upward() {
    awk -F '"' '
        function layer(path) {
            while (!(path in row) && sub(/[^\/]+\/?$/, "", path)) continue
            return path
        }
        NR == FNR {
            if (/^## /) is_table = $0 == "## Source"
            if (!is_table || !/^\| `/) next
            split($0, cells, "|")
            for (i = split(cells[2], names, "`") - 1; i > 1; i -= 2) row[names[i]] = FNR
            next
        }
        FNR == 1 {
            own = FILENAME
            if (!(own in row)) sub(/[^\/]+$/, "", own)
            if (!(own in row)) { print FILENAME " has no row"; nextfile }
        }
        /^#include "/ {
            other = $2 in row ? $2 : layer("src/" $2)
            if (other in row && row[other] < row[own]) print FILENAME " includes " $2
        }
    ' "$@"
}

@test "every source file has a layer, and includes nothing from above it" {
    cd "$SOURCE"
    mapfile -t files < <(find src ./*.[ch] -name '*.[ch]' | sed 's|^\./||')
    run -0 upward docs/architecture.md "${files[@]}"
    same "$output" ""
}

@test "an upward include and a folder with no row are both found, among subfolders too" {
    # shellcheck disable=SC2016
    printf '%s\n' '## Source' '| `top.h`, `src/net/dial/` | |' '| `src/net/` | |' '| `src/net/parse/` | |' >table
    mkdir -p src/{net/{dial,parse,stray},stray}
    printf '#include "%s"\n' top.h net/{dial/a.h,b.h,parse/c.h} |
        tee src/{net/{dial/,,parse/,stray/},stray/}file.c
    same "$(upward table src/{net/{dial/,,parse/,stray/},stray/}file.c)" "src/net/file.c includes top.h
src/net/file.c includes net/dial/a.h
src/net/parse/file.c includes top.h
src/net/parse/file.c includes net/dial/a.h
src/net/parse/file.c includes net/b.h
src/net/stray/file.c has no row
src/stray/file.c has no row"
}

# idle OBJECT...: the functions that one exports, and that no other calls, nor sbx.c or a test.
idle() {
    nm -P "$@" | awk '
        $2 == "T" { exported[$1] }
        $2 == "U" { called[$1] }
        END { for (name in exported) if (!(name in called)) print name }' |
        grep -vxFf <(grep -rohE --include='*.c' '\w+' "$SOURCE"/{sbx.c,src/executor/main.c,tests} | sort -u)
}

@test "every exported function is used outside its file" {
    cd "$BUILD"
    mapfile -t archives < <(find . -name 'lib*.a' -not -path './tests/*')
    (($(nm -P "${archives[@]}" | grep -c ' T ') > 100))
    same "$(idle "${archives[@]}")" ""
}

@test "an exported function that nothing calls is found" {
    echo 'void sbx_wanted(void) {} void sbx_spare(void) {}' >one.c
    echo 'void sbx_wanted(void); int main(void) { sbx_wanted(); }' >two.c
    cc -c one.c two.c
    same "$(idle one.o two.o)" sbx_spare
}
