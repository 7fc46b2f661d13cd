/* BOX/terms is a pack of keys and values. It means nothing once the box is no longer live. */
#include "box/terms.h"

#include "git/keys.h"
#include "git/obeyed.h"
#include "policy/describe.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define FOLDER "folder" /* the key of a term that says which folder had a name */
#define CACHE "cache"   /* and of one that names a dependency cache of the host */

static bool is_fixed(const struct key *key)
{
    return strcmp(key->section, "files") == 0 || strcmp(key->section, "process") == 0 ||
           key->type == KEY_REGISTRY || key == key_of(KEY_SIZE, LIMIT_TMP) ||
           key == key_of(KEY_PATH, PATH_TRIPWIRE);
}

static int by_subject(const void *a, const void *b)
{
    return strcmp(((const struct term *)a)->subject, ((const struct term *)b)->subject);
}

static int by_subject_then_position(const void *a, const void *b)
{
    const struct term *one = a, *other = b;

    return by_subject(a, b) ?: one->position < other->position ? -1 : 1;
}

static const struct origin git = {.file = "git's hooks or settings have changed"};

/* The box has the user's hooks, filters and checks as they were when it started. */
static void add_git_safety(const struct git_settings *user, term_list *terms)
{
    list_each (entry, &user->possible.entries) {
        if (!git_entry_is_safety(entry))
            continue;
        const char *key = git_entry_key(entry), *value = entry->value ?: "";
        const char *subject = arena_format("git %s %s", key, digest_hex(value, strlen(value)));
        list_push(terms, (struct term){subject, "git", key, terms->count, &git});
    }
}

/* The host can add to what git runs, as husky does, and the box's guards would not know. */
static void add_git_guards(const struct box *box, term_list *terms)
{
    struct git_settings user;
    string_list obeyed = git_obeyed_in(box->workspace, &user);

    add_git_safety(&user, terms);
    list_each (each, &obeyed) {
        const char *path = resolve_loosely(*each);
        if (path_under(path, box->workspace) &&
            !path_under(path, path_join(box->workspace, ".git")))
            list_push(terms, (struct term){arena_format("git %s", path), "guard", path,
                                           terms->count, &git});
    }
}

/* A box has turned `checked = auto` into yes or no when it went live. */
static bool takes_the_boxs_choice(const struct description *setting)
{
    return strcmp(setting->key->name, "checked") == 0 && strcmp(setting->value, "auto") == 0;
}

/* Sorted, with the last word on each subject. Of the default, only its single values. */
static term_list terms_of(const struct box *box, const struct policy *policy)
{
    struct policy stated = *policy;
    term_list terms = {0};
    size_t kept = 0;

    stated.env.count = stated.hosts.count = stated.requests.count = stated.secrets.count = 0;
    stated.paths = (__typeof__(stated.paths)){0};
    list_each (rule, &policy->paths)
        if (!rule->origin.is_default)
            list_push(&stated.paths, *rule);
    if (policy_has_image(policy))
        stated.rootfs = resolve_loosely(policy->rootfs);
    if (box->staged && stated.workspace == WORKSPACE_WRITE)
        stated.workspace = WORKSPACE_STAGE;

    descriptions settings = describe_policy(&stated);
    list_each (setting, &settings) {
        bool is_rule = setting->path || setting->key->type == KEY_SYSCALL ||
                       setting->key->type == KEY_REGISTRY;
        if (setting->key->type == KEY_PROGRAM)
            list_push(&terms, (struct term){arena_format("exec %s", setting->value), "exec",
                                            setting->value, terms.count, &setting->origin});
        else if (is_fixed(setting->key) && !takes_the_boxs_choice(setting))
            list_push(&terms, (struct term){is_rule ? setting->value : setting->key->name,
                                            setting->key->name, setting->value, terms.count,
                                            &setting->origin});
    }
    if (stated.workspace >= WORKSPACE_STAGE)
        add_git_guards(box, &terms);
    if (terms.count)
        qsort(terms.items, terms.count, sizeof *terms.items, by_subject_then_position);
    for (size_t i = 0; i < terms.count; i++)
        if (i + 1 == terms.count || by_subject(&terms.items[i], &terms.items[i + 1]))
            terms.items[kept++] = terms.items[i];
    terms.count = kept;
    return terms;
}

/* A mount keeps its folder's inode in use, so no other can have the number. */
static const char *identity_of(const char *path)
{
    struct stat status;

    return stat(path, &status) < 0
               ? ""
               : arena_format("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
}

/* One that lies in another of the host's folders follows what the host does to it. */
static bool is_granted_folder(const struct box *box, const struct mount *mount)
{
    if ((mount->kind != MOUNT_WRITE && mount->kind != MOUNT_READ) || !S_ISDIR(mount->mode))
        return false;
    return strcmp(mount->source, box->workspace) == 0 ||
           (!mount->automatic && !mount_is_host(mount->parent) &&
            (mount->kind == MOUNT_WRITE || (mount->origin.file && !mount->origin.is_default)));
}

int terms_record(const struct box *box, const struct policy *policy, const struct spec *spec,
                 struct error *error)
{
    term_list terms = terms_of(box, policy);
    OWNED_FD fd = open(path_join(box->folder, "terms"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    BUFFER(out, PACK_LIMIT);

    list_each (mount, &spec->mounts)
        if (mount->parent && is_granted_folder(box, mount))
            list_push(&terms, (struct term){.subject = mount->source,
                                            .key = FOLDER,
                                            .value = identity_of(mount->source)});
    list_each (mount, &spec->mounts)
        if (mount->automatic && mount->kind == MOUNT_SCRATCH)
            list_push(&terms, (struct term){
                                  .subject = mount->source, .key = CACHE, .value = mount->source});
    list_each (term, &terms) {
        pack_string(&out, term->subject);
        pack_string(&out, term->key);
        pack_string(&out, term->value);
    }
    /* It ends here, since cutting a file short makes some file systems write it out at once. */
    pack_string(&out, NULL);
    if (fd < 0 || fchmod(fd, 0600) < 0 || fd_write_all(fd, out.data, out.length) < 0)
        return fail_errno(error, "cannot save box %s in %s", box->name, box->folder);
    return 0;
}

static const struct term *find(const term_list *terms, const struct term *wanted)
{
    const struct term *found =
        terms->count ? bsearch(wanted, terms->items, terms->count, sizeof *wanted, by_subject)
                     : NULL;

    return found && strcmp(found->key, wanted->key) == 0 && strcmp(found->value, wanted->value) == 0
               ? found
               : NULL;
}

static bool restricts(const struct term *term)
{
    return strcmp(term->key, "checked") == 0 || strcmp(term->key, "hide") == 0 ||
           strcmp(term->key, "mask") == 0 || strcmp(term->key, "guard") == 0 ||
           strcmp(term->key, "deny-syscall") == 0 || strcmp(term->key, "tmp") == 0 ||
           strcmp(term->key, "tripwire") == 0 || strcmp(term->key, "exec") == 0 ||
           strcmp(term->key, "git") == 0;
}

/* A step can always be refused more calls than its box is, and held to fewer programs. */
static bool only_narrows(const term_list *had, const struct term *term)
{
    bool has_list = false;

    if (strcmp(term->key, "exec") != 0)
        return strcmp(term->key, "deny-syscall") == 0;
    list_each (own, had) {
        if (strcmp(own->key, "nested") == 0 && strcmp(own->value, "yes") == 0)
            return false;
        if (strcmp(own->key, "exec") != 0)
            continue;
        if (path_under(resolve_loosely(term->value), resolve_loosely(own->value)))
            return true;
        has_list = true;
    }
    return !has_list;
}

static int refuse(const struct box *box, const char *how, const struct term *term,
                  struct error *error)
{
    return fail(error,
                "box %s is live %s `%s = %s`, and keeps what it started with (run `sbx box stop "
                "%s` first)",
                box->name, how, term->key, term->value, box->name);
}

bool terms_parse(struct unpack in, term_list *terms)
{
    for (const char *subject; (subject = unpack_string(&in));) {
        const char *key = unpack_string(&in), *value = unpack_string(&in);
        if (!key || !value)
            return false;
        list_push(terms, (struct term){.subject = subject, .key = key, .value = value});
    }
    return !in.is_short;
}

int terms_check(const struct box *box, const struct policy *policy, struct error *error)
{
    OWNED_FD fd = open(path_join(box->folder, "terms"), O_RDONLY | O_CLOEXEC);
    term_list recorded = {0}, had = {0};
    BUFFER(storage, PACK_LIMIT);
    struct unpack in;

    if (fd < 0 || unpack_open(fd, &storage, &in) < 0)
        return fail_errno(error, "cannot read what box %s started with (run `sbx box stop %s`)",
                          box->name, box->name);
    if (!terms_parse(in, &recorded))
        return fail(error,
                    "the record of what box %s started with is damaged (run `sbx box stop %s`)",
                    box->name, box->name);
    list_each (term, &recorded) {
        bool is_cache = strcmp(term->key, CACHE) == 0;
        if (is_cache && policy && policy->omits_caches)
            return fail(error,
                        "box %s is live with your cache %s, which a step that resets must not get "
                        "(run `sbx box stop %s` first)",
                        box->name, term->subject, box->name);
        if (is_cache)
            continue;
        if (strcmp(term->key, FOLDER) != 0)
            list_push(&had, *term);
        else if (strcmp(term->value, identity_of(term->subject)) != 0)
            return fail(error,
                        "%s was moved, removed or replaced while box %s was live, and the box "
                        "still has the old folder (run `sbx box stop %s` first)",
                        term->subject, box->name, box->name);
    }
    if (!policy)
        return 0;

    term_list asked = terms_of(box, policy);
    list_each (term, &asked)
        if (!term->origin->is_default && !find(&had, term) && !only_narrows(&had, term))
            return refuse(box, "without", term, error) < 0
                       ? fail_within(error, "%s: ", origin_text(term->origin))
                       : 0;
    list_each (term, &had)
        if (policy->was_reset && !restricts(term) && !find(&asked, term))
            return refuse(box, "with", term, error);
    return 0;
}
