/* The SOCKS5 way in, which shares the proxy's port with HTTP. */
#pragma once

#include "net/parse/socks.h"
#include "util/loop.h"

/* Takes over a client whose first byte, still unread, is SOCKS_VERSION. */
void socks_open(struct loop *loop, int client);
