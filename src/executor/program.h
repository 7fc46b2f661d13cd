/*
 * The executor as a static program (executor/main.c), which is embedded in sbx so that sbx stays
 * one file. Its pages are read only when a back end or a file operation needs it.
 */
#pragma once

#include <stdint.h>

/* Where a back end that runs it puts it in the sandbox. */
#define EXECUTOR_PROGRAM_PATH "/dev/.sbx-executor"

extern const char executor_program[];
extern const uint32_t executor_program_size;
