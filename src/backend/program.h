/* The static program of executor/program.h, as a file that a sandbox can run. */
#pragma once

/* For `open_program` of an executor. Returns -1 and errno. */
int executor_program_open(void);
