/*
 * Unpacks an exported box (manifest.h) into an empty folder, which gets image/ and
 * N/top/ for each layer. Only folders, files, links and deletions are made, none of them setuid
 * and none through a link, and overlayfs's attributes are set here and never read from the file.
 */
#pragma once

#include "box/export/manifest.h"
#include "plan/workspace.h"

/* It reads the file in workers (worker.h), and fills `manifest` as soon as that is known. */
int box_unpack(int file, const char *folder, const struct workspace *workspace,
               struct manifest *manifest, struct error *error);
/* What stands for a box whose top layer is that one. */
struct box unpacked_layer(const char *folder, size_t number, const char *workspace);
