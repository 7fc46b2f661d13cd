/* Tells what a program needs from what it merely looks for, and does well without. */
#pragma once

#include "broker/touches.h"

enum need {
    NEED_NONE,
    NEED_PERHAPS, /* worth saying only if the step fails */
    NEED_LIKELY,  /* unless the step goes on to make the path */
    NEED_SURE,
};

enum need probes_judge_touch(const struct touch *touch);
enum need probes_judge_call(const char *name);
