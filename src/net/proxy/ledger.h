/* The proxy's record of why it holds each socket that the supervisor gave it, for
 * net/dial/review.h. */
#pragma once

#include "net/proxy/messages.h"

/* Returns -1 if it cannot, and the socket must then not be used. */
int ledger_note(int server, const struct question *question, bool is_chained);
/* A client has asked for this other name on the connection. */
void ledger_note_name(int server, const struct target *named);
/* Takes over `channel`, and shows on it each socket that is still open. */
void ledger_show(int channel);
