/*
 * An unprivileged overlay refuses, with EXDEV, to rename a folder that a lower layer has a part in.
 * This service holds such a rename until the lifter (broker/lifter.h) has made it possible.
 */
#pragma once

#include "broker/listener.h"

/* NULL unless the user asked for an overlay. */
struct call_service *renames_new(const struct listener *listener);
