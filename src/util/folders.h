/* The user's home folder and sbx's XDG folders. The paths are absolute, and may contain links. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* $HOME, else the account's home folder, else /nonexistent. */
const char *folder_home(void);
/* $XDG_CONFIG_HOME/sbx: config.ini and profiles/. */
const char *folder_config(void);
/* $XDG_STATE_HOME/sbx: boxes, logs, trust records and the like. No step sees it. */
const char *folder_state(void);
/*
 * The spare folder, /tmp/sbx-UID, is for containers whose home folder cannot be written, since
 * isolation = landlock cannot do without a state folder. Any user could have taken its name.
 */
#define SPARE_PARENT "/tmp"
const char *folder_spare(void);
bool folder_spare_is_own(void); /* or errno says why not */
/* Whether no variable names the state folder, and the usual one is missing and cannot be made. */
bool folder_state_is_impossible(void);
/* If so, the spare folder is the state folder from now on. Returns whether it is. */
bool folder_state_fall_back(bool may_make);
/* $variable if it is an absolute path, else `fallback` under the home folder. */
const char *folder_from(const char *variable, const char *fallback);
/* A path with the home folder in place of a leading ~/. */
const char *folder_expand_home(const char *path);
/* Makes a folder and its missing parents, mode 0700. Returns -1 and errno. */
int folder_make(const char *path);
/* The same, but it returns a descriptor of the folder. */
int folder_open(const char *path);
/* Makes a folder in the spare one that other users can pass through, and not list. */
int folder_make_in_spare(const char *path);
/* Whether a folder is on a local file system, whose timestamps reliably show each change. */
bool folder_is_local(const char *path);

/* For private files in the state folder. These make missing folders, and return -1 and errno. */
int state_file_open(const char *path, int flags); /* but not the state folder itself */
int state_file_put(const char *path, const void *bytes, size_t length); /* whole or not at all */
