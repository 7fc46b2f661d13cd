/* Asks an upstream proxy for a tunnel, in the proxy process. */
#pragma once

#include "net/proxy/ask.h"
#include "util/buffer.h"

/* Appends the request for it. `login` may be empty. */
void chain_format(struct buffer *request, const struct target *target, const char *login);
/* Takes over `upstream`. `asker` is then answered as if the supervisor had dialled the target. */
void chain_start(struct loop *loop, int upstream, const char *login, const struct target *target,
                 struct asker *asker);
