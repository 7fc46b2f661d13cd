#include "git/logs.h"

#include "git/files.h"
#include "git/keys.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/words.h"

enum {
    MOST_BYTES = 1 << 30,
    MOST_VIEW_BYTES = GIT_CONFIG_MOST_BYTES / 2, /* a longer log is shown empty */
    MOST_DEPTH = 64,
};

static const char *view_of(const char *text)
{
    return strlen(text) > MOST_VIEW_BYTES ? "" : arena_string(git_without_logins(text));
}

const char *git_log_view(const char *path)
{
    BUFFER(text, MOST_BYTES);

    return git_file_load(AT_FDCWD, path, &text) < 0 ? NULL : view_of(buffer_string(&text));
}

static bool add_if_login(git_log_list *logs, const char *path)
{
    BUFFER(content, MOST_BYTES);

    if (git_file_load(AT_FDCWD, path, &content) < 0)
        return false;
    const char *text = buffer_string(&content);
    if (git_without_logins(text) == text)
        return false;
    list_push(logs, (struct git_log){path, view_of(text)});
    return true;
}

static void add_beneath(git_log_list *logs, const char *folder, int depth)
{
    OWNED_DIR dir = depth < MOST_DEPTH ? dir_open_no_links(AT_FDCWD, folder) : NULL;

    dir_each (entry, dir) {
        const char *path = path_join(folder, entry->d_name);
        if (dir_entry_type(dir, entry) == DT_DIR)
            add_beneath(logs, path, depth + 1);
        else
            add_if_login(logs, path);
    }
}

git_log_list git_logs_with_logins(const char *folder, const char *common)
{
    git_log_list logs = {0};

    add_if_login(&logs, path_join(folder, "FETCH_HEAD"));
    if (add_if_login(&logs, path_join(folder, "logs/HEAD")))
        add_beneath(&logs, path_join(common, "logs/refs"), 0);
    return logs;
}

bool git_log_is_reflog(const char *path)
{
    return strcmp(path_name(path), "FETCH_HEAD") != 0;
}

const char *git_log_merge(const char *path, const char *text, const char *given, const char *edited)
{
    if (after_prefix(edited, given))
        return arena_format("%s%s", text, edited + strlen(given));
    return git_log_is_reflog(path) ? text : edited;
}

int git_log_update(const char *path, const char *given, const char *edited)
{
    if (!after_prefix(edited, given))
        return git_log_is_reflog(path) ? 0 : git_config_overwrite(AT_FDCWD, path, edited);

    /* As git does it, so that a line that the host adds at this moment stays. */
    OWNED_FD fd = open_no_links(AT_FDCWD, path, O_WRONLY | O_APPEND | O_NONBLOCK, 0);
    const char *added = edited + strlen(given);
    return fd < 0 ? -1 : fd_write_all(fd, added, strlen(added));
}

void git_log_add_safeguards(struct git_config *config)
{
    static const char *const settings[][3] = {
        {"extensions", "preciousobjects", "true"},
        {"maintenance", "auto", "false"},
        /* Git reads this only to start a reftable, and then stops and prints the value. */
        {"reftable", "blocksize", "sbx: a reflog holds a login, so migrate the refs outside"},
    };

    for (size_t i = 0; i < COUNT(settings); i++)
        list_push(&config->entries, (struct git_entry){.section = settings[i][0],
                                                       .name = settings[i][1],
                                                       .value = settings[i][2]});
}
