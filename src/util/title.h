/* What /proc shows of this process's command line and environment. */
#pragma once

/* Overwrites both. Every pointer into the original arguments or environment goes stale. */
void title_wipe(const char *title);
/* Overwrites the command line alone. */
void title_set(const char *title);
