#!/bin/sh
# embed.sh FOLDER OUTPUT DEPFILE: writes every FOLDER/*.ini as C. As a script, it needs no compiler
# for the build machine when cross-compiling.
set -eu
export LC_ALL=C
folder=$1 output=$2 depfile=$3

{
    printf '#include "policy/source.h"\n\n'
    printf '#define PROFILE(name, text) {name, text, sizeof text - 1}\n\n'
    printf 'const struct builtin_profile builtin_profiles[] = {\n'
    for file in "$folder"/*.ini; do
        printf 'PROFILE("%s", ""\n' "$(basename "$file" .ini)"
        od -An -v -to1 "$file" | sed 's/  */\\/g; s/.*/"&"/'
        printf '),\n'
    done
    printf '};\n\nconst size_t builtin_profile_count = COUNT(builtin_profiles);\n'
} >"$output"

# The folder is listed too, so that adding or removing a profile runs this again.
{
    printf '%s:' "$output"
    for file in "$folder" "$folder"/*.ini; do
        printf ' %s' "$(printf %s "$file" | sed 's/[ #]/\\&/g; s/\$/$$/g')"
    done
    printf '\n'
} >"$depfile"
