#include "plan/git_needs.h"

#include "audit/advice.h"
#include "secret/secrets.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/program.h"
#include "util/strict_stat.h"

#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_ENTRIES = 500, /* in a folder that is shown, since each is read at every start */
    MOST_TEXT_BYTES = 1 << 20,
};

struct git_needs git_needs_new(struct draft *draft)
{
    struct git_needs needs = {
        .offers = {.draft = draft, .home = draft->spec->real_home},
        .may_show = draft->policy->workspace >= WORKSPACE_STAGE,
    };

    list_each (folder, &draft->spec->writable)
        list_push(&needs.offers.unsafe, *folder);
    if (!draft->workspace->refused)
        list_push(&needs.offers.unsafe, draft->workspace->path);
    return needs;
}

const char *git_failing_command(const char *reason, const char *path)
{
    const char *line = arena_format("sbx: %s (add --read %s)", reason, advice_quote(path));

    return arena_format("echo %s >&2; exit 1", advice_quote(line));
}

bool git_needs_sees(const struct git_needs *needs, const char *path)
{
    const struct draft *draft = needs->offers.draft;

    /* An image has system folders of its own, which nothing may replace. */
    if (draft->spec->image && !path_under(path, needs->offers.home))
        return true;
    return path_under_any(path, &needs->offers.unsafe) || offer_is_shown(&needs->offers, path);
}

/* By a link, which the spec makes only where no mount shows the host's files. */
void git_needs_replace(struct git_needs *needs, const struct resolved *file, const char *text)
{
    struct draft *draft = needs->offers.draft;
    const char *place =
        arena_format(SANDBOX_OWN_FOLDER "/git-missing/%.32s", digest_hex(text, strlen(text)));

    draft_add(
        draft,
        (struct mount){.kind = MOUNT_TEXT, .path = place, .source = text, .mode = S_IFREG | 0755});
    draft_add_links(draft, file);
    draft_add(draft, (struct mount){.kind = MOUNT_LINK,
                                    .path = file->path,
                                    .source = place,
                                    .mode = S_IFLNK,
                                    .rank = RANK_FORCED});
}

static void replace_program(struct git_needs *needs, const struct resolved *program,
                            const char *reason, const char *cure)
{
    git_needs_replace(needs, program,
                      arena_format("#!/bin/sh\n%s\n", git_failing_command(reason, cure)));
}

static const char *unseen(const char *path)
{
    return arena_format("git must run %s, which the step cannot see", path);
}

/* False if there is no such file, or the step sees it. */
static bool find_unseen(struct git_needs *needs, const char *path, struct resolved *found)
{
    if (resolve_if_there(path, found) < 0 || !found->reached || !S_ISREG(found->status.st_mode))
        return false;
    if (!git_needs_sees(needs, found->path))
        return true;
    draft_add_links(needs->offers.draft, found);
    return false;
}

void git_need_program(struct git_needs *needs, const char *path)
{
    struct resolved found;

    if (find_unseen(needs, path, &found) && program_is_runnable(found.path))
        replace_program(needs, &found, unseen(found.path), found.path);
}

/* By the names in githooks(5). A cloned link can make any folder that of the hooks. */
static bool is_hook_name(const char *name)
{
    static const char *const patterns[] = {
        "pre-*",        "post-*",           "p4-*",
        "*-msg",        "update",           "reference-transaction",
        "proc-receive", "push-to-checkout", "sendemail-validate",
        "fsmonitor-*",
    };

    for (size_t i = 0; i < COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return !strchr(name, '.');
    return false;
}

/* `reason` is why the folder is not shown, or NULL. */
static void replace_hooks(struct git_needs *needs, const char *hooks, const char *reason,
                          const char *cure)
{
    OWNED_DIR dir = strict_opendir(hooks);
    size_t seen = 0;

    for (const struct dirent *entry; dir && seen < MOST_ENTRIES && (entry = dir_next(dir));) {
        const char *path = path_join(hooks, entry->d_name);
        struct resolved hook;
        if (!is_hook_name(entry->d_name) || !program_is_runnable(path) ||
            !find_unseen(needs, path, &hook))
            continue;
        seen++;
        bool is_inside = path_under(hook.path, cure);
        replace_program(needs, &hook, is_inside && reason ? reason : unseen(hook.path),
                        is_inside ? cure : hook.path);
    }
}

void git_need_hooks(struct git_needs *needs, const char *hooks)
{
    replace_hooks(needs, hooks, NULL, resolve_loosely(hooks));
}

/* Many hooks search for secrets, so a pattern, or a word as in "password: found", is none. */
static void note_credential(void *has_found, const struct found_secret *secret)
{
    const char *value = arena_slice(secret->start, secret->end - secret->start);
    bool is_pattern = value[0] != '-' && strpbrk(value, "[{|\\*");
    bool is_prose = secret->name && secret->start[-1] == ' ' &&
                    !value[strspn(value, "abcdefghijklmnopqrstuvwxyz.,!")];

    *(bool *)has_found |= !is_pattern && !is_prose;
}

bool git_script_has_credential(const char *text)
{
    bool has_found = false;

    secrets_find(text, SYNTAX_SHELL, note_credential, &has_found);
    return has_found;
}

/* A compiled program passes. Any other file that is no text may be a key. */
static bool may_hold_credential(const char *path)
{
    OWNED_FD fd = open_no_links(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    BUFFER(text, MOST_TEXT_BYTES);
    char head[4] = "";

    if (fd < 0 || (pread(fd, head, sizeof head, 0) > 0 && memcmp(head, "\177ELF", 4) == 0))
        return false;
    return buffer_read(&text, fd) < 0 || strlen(buffer_string(&text)) != text.length ||
           git_script_has_credential(buffer_string(&text));
}

static const char *with_credential(const char *path)
{
    return arena_format("git needs %s, which stays outside since it may hold a credential", path);
}

void git_bring_program(struct git_needs *needs, const char *path)
{
    struct resolved found;

    if (!offer_first_time(&needs->offers, path) || !find_unseen(needs, path, &found))
        return;
    if (needs->may_show && may_hold_credential(found.path))
        replace_program(needs, &found, with_credential(found.path), found.path);
    else if (!needs->may_show || !offer(&needs->offers, MOUNT_READ, path))
        replace_program(needs, &found, unseen(found.path), found.path);
    else if (program_interpreter(found.path)[0] == '/')
        git_need_program(needs, program_interpreter(found.path));
}

struct contents {
    string_list scripts, links, hidden;
    const char *objection; /* to showing the folder */
    size_t count;
};

static void inspect(const char *folder, struct contents *contents)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, folder);

    for (const struct dirent *entry; dir && !contents->objection && (entry = dir_next(dir));) {
        const char *path = path_join(folder, entry->d_name);
        int type = dir_entry_type(dir, entry);
        if (++contents->count > MOST_ENTRIES)
            contents->objection =
                "git's hooks are in a folder that is too large to check for credentials";
        else if (type == DT_LNK)
            list_push(&contents->links, path);
        else if (type == DT_DIR && entry->d_name[0] != '.' &&
                 strcmp(entry->d_name, "__pycache__") != 0)
            inspect(path, contents);
        else if (type != DT_REG)
            list_push(&contents->hidden, path);
        /* Git's samples hold no credential, but are long. */
        else if (fnmatch("*.sample", entry->d_name, 0) != 0 && may_hold_credential(path))
            contents->objection = with_credential(path);
        else if (!strchr(entry->d_name, '.'))
            list_push(&contents->scripts, path);
    }
}

/* The whole folder, since a hook often reads or runs what lies beside it. */
void git_bring_folder(struct git_needs *needs, const char *folder, const char *hooks)
{
    struct contents contents = {0};
    struct resolved found;

    if (!offer_first_time(&needs->offers, folder) || resolve(folder, &found) < 0 ||
        !S_ISDIR(found.status.st_mode))
        return;
    if (git_needs_sees(needs, found.path)) {
        draft_add_links(needs->offers.draft, &found);
    } else if (needs->may_show && !offer_is_too_wide(&needs->offers, found.path)) {
        inspect(found.path, &contents);
        if (!contents.objection && offer(&needs->offers, MOUNT_READ, folder)) {
            list_each (path, &contents.hidden)
                draft_restrict(needs->offers.draft, MOUNT_HIDDEN, *path, (struct origin){0},
                               RANK_BUILT_IN + 1);
            list_each (path, &contents.links) {
                git_bring_program(needs, *path);
                git_bring_folder(needs, path_join(*path, "."), *path);
            }
            list_each (path, &contents.scripts)
                if (program_interpreter(*path)[0] == '/')
                    git_need_program(needs, program_interpreter(*path));
        }
    }
    replace_hooks(needs, hooks, contents.objection, found.path);
}
