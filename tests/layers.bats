#!/usr/bin/env bats
# Includes point one way, down the source table of docs/architecture.md, and no export is idle.

load lib/common

# Prints each file that has no row, and each include of a higher row's header.
# shellcheck disable=SC2016
upward() {
    awk -F '"' '
        function layer(path) {
            sub(/^src\//, "", path)
            sub(/\/.*|\.[ch]$/, "", path)
            return path
        }
        NR == FNR {
            if (/^## /) is_table = $0 == "## Source"
            if (!is_table || !/^\| `/) next
            split($0, cells, "|")
            for (i = split(cells[2], names, "`") - 1; i > 1; i -= 2)
                if (!(layer(names[i]) in row)) row[layer(names[i])] = FNR
            next
        }
        FNR == 1 && !(layer(FILENAME) in row) { print FILENAME " has no row"; nextfile }
        /^#include "/ && layer($2) in row && row[layer($2)] < row[layer(FILENAME)] {
            print FILENAME " includes " $2
        }
    ' "$SOURCE/docs/architecture.md" "$@"
}

@test "every source file has a layer, and includes nothing from above it" {
    cd "$SOURCE"
    mapfile -t files < <(find src -name '*.[ch]')
    run -0 upward "${files[@]}" {sbx,netproxy,policy}.c policy.h
    same "$output" ""
}

@test "an upward include and a folder with no row are both found" {
    mkdir -p src/{util,supervisor,stray}
    echo '#include "supervisor/step.h"' | tee src/{util,supervisor,stray}/file.c
    same "$(upward src/{util,supervisor,stray}/file.c)" $'src/util/file.c includes supervisor/step.h\nsrc/stray/file.c has no row'
}

# idle OBJECT...: the functions that one exports, and that no other calls, nor sbx.c or a test.
idle() {
    nm -P "$@" | awk '
        $2 == "T" { exported[$1] }
        $2 == "U" { called[$1] }
        END { for (name in exported) if (!(name in called)) print name }' |
        grep -vxFf <(grep -rohE --include='*.c' '\w+' "$SOURCE"/{sbx.c,tests} | sort -u)
}

@test "every exported function is used outside its file" {
    cd "$BUILD"
    [[ -s libcore.a ]]
    same "$(idle lib*.a)" ""
}

@test "an exported function that nothing calls is found" {
    echo 'void sbx_wanted(void) {} void sbx_spare(void) {}' >one.c
    echo 'void sbx_wanted(void); int main(void) { sbx_wanted(); }' >two.c
    cc -c one.c two.c
    same "$(idle one.o two.o)" sbx_spare
}
