#!/bin/sh
# embed.sh PROGRAM OUTPUT: writes the C file that defines what program.h declares. The checksum
# makes the file change with the program. The section of its own keeps the program from lying
# between pages that every start reads.
set -eu

cat >"$2" <<END
const char executor_program_checksum[] = "$(cksum <"$1")";
__asm__(".section .executor_program, \"a\"\n"
        ".globl executor_program, executor_program_size\n"
        "executor_program: .incbin \"$1\"\n"
        "1: .balign 4\n"
        "executor_program_size: .long 1b - executor_program\n"
        ".previous");
END
