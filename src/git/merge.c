#include "git/merge.h"

#include "util/words.h"

/* One key that the step changed. */
struct change {
    const struct git_entry *key;
    bool accepted, written;
};

typedef LIST(struct change) change_list;

static const struct git_entry *next_value(const struct git_config *config,
                                          const struct git_entry *key, size_t *at)
{
    while (*at < config->entries.count)
        if (git_entry_same_key(&config->entries.items[(*at)++], key))
            return &config->entries.items[*at - 1];
    return NULL;
}

bool git_same_values(const struct git_config *a, const struct git_config *b,
                     const struct git_entry *key)
{
    for (size_t i = 0, j = 0;;) {
        const struct git_entry *one = next_value(a, key, &i), *other = next_value(b, key, &j);
        if (!one || !other)
            return one == other;
        if (!strings_equal(one->value, other->value))
            return false;
    }
}

static struct change *change_of(const change_list *changes, const struct git_entry *key)
{
    list_each (change, changes)
        if (git_entry_same_key(change->key, key))
            return change;
    return NULL;
}

static void find_changes(const struct merge *merge, const struct git_config *side,
                         change_list *changes)
{
    list_each (entry, &side->entries)
        if (!git_same_values(merge->base, merge->step, entry) && !change_of(changes, entry))
            list_push(changes, (struct change){.key = entry});
}

static bool has_any_remote(const struct git_config *config)
{
    list_each (entry, &config->entries)
        if (git_entry_is(entry, "remote.*.url"))
            return true;
    return false;
}

static bool mentions_remote(const struct git_config *config, const char *name)
{
    list_each (entry, &config->entries) {
        const char *named = git_entry_is(entry, "remote.*") ? entry->subsection : NULL;
        if (git_entry_is(entry, "branch.*.remote branch.*.pushremote remote.pushdefault"))
            named = entry->value;
        if (named && strcmp(named, name) == 0)
            return true;
    }
    return false;
}

static bool is_acceptable_new_remote(const struct merge *merge, const char *name)
{
    const struct git_entry key = {.section = "remote", .subsection = name, .name = "url"};
    size_t at = 0;
    const struct git_entry *url = next_value(merge->step, &key, &at);

    /* A second URL would be pushed to as well, and a name that is shaped like a URL replaces it. */
    if (!url || next_value(merge->step, &key, &at) || !name[0] || name[0] == '.' ||
        name[0] == '-' || name[strspn(name, GIT_NAME_CHARACTERS)] ||
        !git_url_is_ordinary(url->value, merge->judge))
        return false;
    /* A push with nowhere else to go goes to "origin". */
    if (strcmp(name, "origin") == 0 && has_any_remote(merge->host))
        return false;
    return !mentions_remote(merge->host, name) && !git_has_remote(merge->base, name) &&
           !(has_any_remote(merge->host) && mentions_remote(merge->user, name));
}

static bool may_track(const struct merge *merge, const char *remote)
{
    return !remote || strcmp(remote, ".") == 0 || git_has_remote(merge->host, remote) ||
           (!has_any_remote(merge->host) && is_acceptable_new_remote(merge, remote));
}

static bool is_acceptable_value(const struct git_entry *entry)
{
    if (!entry->value)
        return false;
    if (git_entry_is(entry, "remote.*.fetch")) {
        const char *own = arena_format(":refs/remotes/%s/", entry->subsection);
        const char *colon = strchr(entry->value, ':');
        return colon && colon == strrchr(entry->value, ':') && after_prefix(colon, own);
    }
    return !strpbrk(entry->value,
                    git_entry_is(entry, "branch.*.description") ? "\033" : "\n\r\033");
}

/* The remotes that the host's file has after the merge. */
static struct git_config merged_remotes(const struct merge *merge)
{
    struct git_config remotes = {0};

    list_each (entry, &merge->host->entries)
        if (git_entry_is(entry, "remote.*.url"))
            list_push(&remotes.entries, *entry);
    list_each (entry, &merge->step->entries)
        if (git_entry_is(entry, "remote.*.url") &&
            is_acceptable_new_remote(merge, entry->subsection))
            list_push(&remotes.entries, *entry);
    return remotes;
}

static const char *value_in(const struct git_config *config, const struct git_entry *key)
{
    return git_config_get(config, key->section, key->subsection, key->name);
}

static bool is_moved_to_work_tree(const struct merge *merge, const struct git_entry *key)
{
    return !value_in(merge->step, key) &&
           git_value_is_true(git_config_get(merge->step, "extensions", NULL, "worktreeconfig"));
}

/* The step has changed the repository's files already, and the host's git must be told how. */
static bool is_acceptable_format(const struct merge *merge, const struct git_config *remotes,
                                 const struct git_entry *key)
{
    const char *value = value_in(merge->step, key);
    size_t at = 0;

    /* No command changes the hash of a repository that exists. */
    if (git_entry_is(key, "extensions.objectformat"))
        return false;
    /* Without these the host would miss objects, or delete those that others need. */
    if (git_entry_is(key, "remote.*.promisor extensions.preciousobjects") &&
        !git_value_is_true(value))
        return false;
    if (!value)
        return git_entry_is(
            key, "extensions.refstorage core.sparsecheckout "
                 "core.sparsecheckoutcone index.sparse submodule.*.update submodule.*.gitdir");
    for (const struct git_entry *entry; (entry = next_value(merge->step, key, &at));)
        if (!git_entry_is_format(entry, remotes, merge->judge))
            return false;
    /* A submodule that has a git folder keeps it. */
    return !git_entry_is(key, "submodule.*.gitdir") || !value_in(merge->host, key);
}

/* As after `git submodule init` or `deinit`. One that the host has keeps its URL. */
static bool is_acceptable_submodule_url(const struct merge *merge, const struct git_entry *key)
{
    size_t at = 0;

    for (const struct git_entry *entry; (entry = next_value(merge->step, key, &at));)
        if (value_in(merge->host, key) || !git_url_is_ordinary(entry->value, merge->judge))
            return false;
    return true;
}

static bool is_acceptable(const struct merge *merge, const struct git_config *remotes,
                          const struct git_entry *key)
{
    size_t at = 0;

    if (merge->is_per_work_tree && !git_entry_suits_work_tree(key))
        return false;
    if (is_acceptable_format(merge, remotes, key))
        return true;
    for (const struct git_entry *entry; (entry = next_value(merge->step, key, &at));)
        if (!is_acceptable_value(entry))
            return false;
    if (git_entry_is(key, "branch.*.remote branch.*.merge branch.*.rebase"))
        return may_track(merge, git_config_get(merge->step, "branch", key->subsection, "remote"));
    if (git_entry_is(key, "remote.*.url remote.*.fetch remote.*.tagopt"))
        return is_acceptable_new_remote(merge, key->subsection);
    if (git_entry_is(key, "submodule.*.url"))
        return is_acceptable_submodule_url(merge, key);
    /* Git moves it to config.worktree. Left behind, it would make each linked work tree bare. */
    if (git_entry_is(key, "core.bare"))
        return is_moved_to_work_tree(merge, key);
    return git_entry_is(key, "user.name user.email branch.*.description submodule.active "
                             "submodule.*.active lfs.repositoryformatversion") ||
           (merge->work_tree_is_sound && git_entry_is(key, "core.worktree"));
}

/* A header with nothing under it goes, as git's own removal of a section would have it. */
static void drop_empty_header(struct buffer *out, const char *rest)
{
    const char *text = buffer_string(out);
    size_t start = out->length;

    if (start < 2 || strcmp(text + start - 2, "]\n") != 0 || (*rest && *rest != '['))
        return;
    for (start--; start && text[start - 1] != '\n';)
        start--;
    if (text[start] == '[' && strchr(text + start, ']') == text + out->length - 2)
        out->data[out->length = start] = '\0';
}

/* Values are replaced where they stand, so that the host's comments and order stay. */
static const char *rewrite(const struct merge *merge, change_list *changes, struct git_config added)
{
    BUFFER(out, (size_t)8 * GIT_CONFIG_MOST_BYTES);
    const char *text = merge->host->text;
    size_t copied = 0;

    list_each (old, &merge->host->entries) {
        struct change *change = change_of(changes, old);
        size_t start = old->start, at = 0;
        if (!change || !change->accepted)
            continue;
        while (start > copied && (text[start - 1] == ' ' || text[start - 1] == '\t'))
            start--;
        buffer_add(&out, text + copied, start - copied);
        if (start && text[start - 1] != '\n')
            buffer_add_string(&out, "\n");
        for (const struct git_entry *new;
             !change->written && (new = next_value(merge->step, old, &at));) {
            buffer_add_string(&out, "\t");
            git_entry_write(&out, new);
        }
        change->written = true;
        copied = old->end;
        drop_empty_header(&out, text + copied);
    }
    buffer_add_string(&out, text + copied);

    list_each (entry, &merge->step->entries) {
        const struct change *change = change_of(changes, entry);
        if (change && change->accepted && !change->written)
            list_push(&added.entries, *entry);
    }
    if (out.length && out.data[out.length - 1] != '\n')
        buffer_add_string(&out, "\n");
    /* After a final backslash, the first new line would continue the host's last value. */
    if (added.entries.count && out.length > 1 && strchr("\\\r", out.data[out.length - 2]))
        buffer_add_string(&out, "\n");
    buffer_add_string(&out, git_config_format(&added));
    return out.full ? NULL : buffer_keep(&out);
}

/* Changes that the host's repository works without. */
static bool is_needless(const struct merge *merge, const struct git_entry *key)
{
    /* Version 1 suits a repository with no extension too, and the host may have added one. */
    if (git_entry_is(key, "core.repositoryformatversion"))
        return strcmp(value_in(merge->step, key) ?: "0", "0") == 0;
    /* Git has moved it to config.worktree, and sbx finds a submodule's work tree by this one. */
    return git_entry_is(key, "core.worktree") && !merge->work_tree_is_sound &&
           is_moved_to_work_tree(merge, key);
}

/*
 * A partial fetch leaves objects missing though its remote is not kept. The host is then given the
 * bare URL to ask for them, as after `git fetch --filter=... URL`. No push goes there by default.
 */
static void promise_by_url(struct merge *merge, const struct git_entry *key,
                           struct git_config *added)
{
    if (merge->is_per_work_tree || !git_entry_is(key, "remote.*.promisor") ||
        !git_value_is_true(value_in(merge->step, key)))
        return;
    const char *url = git_config_get(merge->step, "remote", key->subsection, "url");
    if (!git_url_is_ordinary(url, merge->judge))
        return;
    struct git_entry promisor = {
        .section = "remote",
        .subsection = url[0] == '/' ? arena_format("file://%s", url) : url,
        .name = "promisor",
        .value = "true",
    };
    if (!git_entry_is_format(&promisor, added, merge->judge) || value_in(merge->host, &promisor))
        return;
    list_push(&added->entries, promisor);
    list_push(&merge->kept, git_entry_key(&promisor));
    list_push(&merge->new_remotes, arena_format("%s (for missing objects)", url));
}

void git_merge(struct merge *merge)
{
    struct git_config remotes = merged_remotes(merge), added = {0};
    change_list changes = {0};
    bool any = false;

    find_changes(merge, merge->step, &changes);
    find_changes(merge, merge->base, &changes);
    list_each (change, &changes) {
        const struct git_entry *key = change->key;
        if (git_same_values(merge->host, merge->step, key) || is_needless(merge, key))
            continue;
        /* Where both changed a key, the host's value stays. */
        change->accepted = merge->takes_any_key || is_acceptable(merge, &remotes, key);
        if (!change->accepted)
            promise_by_url(merge, key, &added);
        if (change->accepted && !git_same_values(merge->host, merge->base, key)) {
            list_push(&merge->contested, git_entry_key(key));
            change->accepted = merge->overrides_host;
        }
        any |= change->accepted;
        list_push(change->accepted ? &merge->kept : &merge->dropped, git_entry_key(key));
        if (change->accepted && git_entry_is(key, "remote.*.url") &&
            !git_has_remote(merge->host, key->subsection) && key->value)
            list_push(&merge->new_remotes, arena_format("%s (%s)", key->subsection, key->value));
        if (change->accepted && git_entry_is(key, "remote.*.promisor") &&
            !git_has_remote(&remotes, key->subsection))
            list_push(&merge->new_remotes,
                      arena_format("%s (for missing objects)", key->subsection));
    }
    merge->text = any || added.entries.count ? rewrite(merge, &changes, added) : NULL;
}
