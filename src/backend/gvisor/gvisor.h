/*
 * The gVisor back end. gVisor is a kernel that runs as an ordinary program, runsc, and answers the
 * steps' system calls. It runs inside a namespace sandbox and serves that sandbox's root, so hides,
 * guards, stages and images carry over, and all of runsc is counted and killed as a step would be.
 * Its first process is the executor's static program, with a socket straight to the owner.
 */
#pragma once

#include "backend/backend.h"

extern const struct backend gvisor_backend;
