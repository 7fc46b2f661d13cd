/*
 * BOX/guards holds a file for each different set of guards, named by its hash. It starts with its
 * version and two NULs. A rule is the letter of its kind and a path, a NUL, a glob and a NUL.
 */
#include "box/layers.h"
#include "box/roots.h"
#include "guard/classifier/classifier.h"
#include "util/digest.h"
#include "util/dir.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define VERSION "2"

enum {
    MOST_BYTES = 64 << 20,
};

static const char *folder_of(const struct box *box)
{
    return path_join(box->folder, "guards");
}

static int store(const struct box *box, const struct buffer *text, struct error *error)
{
    const char *path = path_join(folder_of(box), digest_hex(buffer_string(text), text->length));

    if (text->full)
        return fail(error, "box %s cannot remember so many guards", box->name);
    if (access(path, F_OK) < 0 &&
        (folder_make(folder_of(box)) < 0 ||
         file_replace(AT_FDCWD, path, buffer_string(text), text->length) < 0))
        return fail_errno(error, "cannot write %s", path);
    return 0;
}

static void put_rule(struct buffer *text, enum rule_kind kind, const char *path, const char *glob)
{
    buffer_format(text, "%c%s%c%s%c", kind, path, 0, glob, 0);
}

/* The spec spells one of the default names as a glob for any depth. */
static const char *default_name(const struct spec *spec, const struct guard_rule *rule)
{
    const char *name = path_under(rule->glob, "**");

    list_each (item, &spec->baseline->items)
        if (name && !rule->lifts && item->kind == BASELINE_NAME && strcmp(item->detail, name) == 0)
            return name;
    return NULL;
}

int guards_remember(const struct box *box, const struct spec *spec, struct error *error)
{
    BUFFER(text, MOST_BYTES);

    buffer_format(&text, VERSION "%c%c", 0, 0);
    list_each (rule, &spec->guards) {
        const char *name = default_name(spec, rule);
        if (name)
            put_rule(&text, RULE_NAME, rule->path, name);
        else
            put_rule(&text, rule->lifts ? RULE_UNGUARD : RULE_GUARD, rule->path, rule->glob);
    }
    list_each (item, &spec->baseline->items)
        if (item->kind == BASELINE_PROTECTED && spec->stages.count)
            put_rule(&text, RULE_PROTECT, item->path, "");
    return store(box, &text, error);
}

typedef int set_reader(void *context, const struct buffer *text, struct error *error);

static int read_sets(const struct box *box, set_reader *take, void *context, struct error *error)
{
    OWNED_DIR dir = dir_open(folder_of(box));

    if (!dir)
        return fail_errno(error, "cannot read %s", folder_of(box));
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        BUFFER(text, MOST_BYTES);
        if (strchr(entry->d_name, '.'))
            continue;
        if (file_read(dir->fd, entry->d_name, &text) < 0)
            return fail_errno(error, "cannot read %s/%s", folder_of(box), entry->d_name);
        if (take(context, &text, error) < 0)
            return -1;
    }
    return 0;
}

static int copy_set(void *box, const struct buffer *text, struct error *error)
{
    return store(box, text, error);
}

int guards_inherit(const struct box *from, const struct box *to, struct error *error)
{
    return read_sets(from, copy_set, (void *)to, error);
}

/*
 * A set with no version is 0.1.0's, which did not tell policy files and wiring from other
 * guards. So no content passes any of its guards, as none did then.
 */
static int add_set(void *classifier, const struct buffer *text, struct error *error)
{
    const char *end = buffer_string(text) + text->length;
    bool tells_kinds = strcmp(buffer_string(text), VERSION) == 0;

    (void)error;
    classifier_begin_rules(classifier);
    for (const char *at = buffer_string(text); at < end;) {
        const char *rule = at, *glob = rule + strlen(rule) + 1;
        if (glob >= end)
            glob = "";
        at += strlen(rule) + strlen(glob) + 2;
        if (!rule[0] || rule[1] != '/')
            continue;
        bool is_known = rule[0] == RULE_UNGUARD ||
                        (tells_kinds && (rule[0] == RULE_GUARD || rule[0] == RULE_NAME));
        classifier_add_rule(classifier, is_known ? (enum rule_kind)rule[0] : RULE_PROTECT,
                            arena_string(rule + 1), arena_string(glob));
    }
    return 0;
}

int layers_guards(const struct box *box, struct classifier *classifier, struct error *error)
{
    return read_sets(box, add_set, classifier, error);
}
