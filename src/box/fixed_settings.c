/* BOX/terms has each subject, key and value. It means nothing once the box is no longer live. */
#include "box/fixed_settings.h"

#include "git/keys.h"
#include "git/obeyed.h"
#include "policy/describe.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"
#include "util/sorted.h"

#include <fnmatch.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Keys of entries that are no setting. A profile must have no key of such a name. */
#define FOLDER "folder"    /* it has a granted folder's inode */
#define CACHE "host-cache" /* it names a dependency cache of the host */

static bool is_fixed(const struct key *key)
{
    return strcmp(key->section, "files") == 0 || strcmp(key->section, "process") == 0 ||
           key->type == KEY_REGISTRY || key == key_of(KEY_SIZE, LIMIT_TMP) ||
           key == key_of(KEY_PATH, PATH_TRIPWIRE);
}

static int by_subject(const void *a, const void *b)
{
    return strcmp(((const struct fixed_setting *)a)->subject,
                  ((const struct fixed_setting *)b)->subject);
}

static int by_subject_then_position(const void *a, const void *b)
{
    const struct fixed_setting *one = a, *other = b;

    return by_subject(a, b) ?: one->position < other->position ? -1 : 1;
}

static const struct origin git = {.file = "git's hooks or settings have changed"};

/* The box has the user's hooks, filters and checks as they were when it started. */
static void add_git_safety(const struct git_settings *user, fixed_setting_list *settings)
{
    list_each (entry, &user->possible.entries) {
        if (!git_entry_is_safety(entry))
            continue;
        const char *key = git_entry_key(entry), *value = entry->value ?: "";
        const char *subject = arena_format("git %s %s", key, digest_string(value));
        list_push(settings, (struct fixed_setting){subject, "git", key, settings->count, &git});
    }
}

/* The host can add to what git runs, as husky does, and the box's guards would not know. */
static void add_git_guards(const struct box *box, fixed_setting_list *settings)
{
    struct git_settings user;
    string_list obeyed = git_obeyed_in(box->workspace, &user);

    add_git_safety(&user, settings);
    list_each (each, &obeyed) {
        const char *path = resolve_loosely(*each);
        if (path_under(path, box->workspace) &&
            !path_under(path, path_join(box->workspace, ".git")))
            list_push(settings, (struct fixed_setting){arena_format("git %s", path), "guard", path,
                                                       settings->count, &git});
    }
}

/* A box has turned `checked = auto` into yes or no when it went live, and chosen an isolation. */
static bool takes_the_boxs_choice(const struct description *described, bool any_isolation)
{
    if (strcmp(described->key->name, "isolation") == 0)
        return any_isolation;
    return strcmp(described->key->name, "checked") == 0 && strcmp(described->value, "auto") == 0;
}

/* Sorted, with the last setting for each subject. The default profile's paths are left out. */
static fixed_setting_list settings_of(const struct box *box, const struct policy *policy,
                                      const struct spec *live)
{
    struct policy stated = *policy;
    fixed_setting_list settings = {0};
    size_t kept = 0;

    stated.env.count = stated.hosts.count = stated.requests.count = stated.secrets.count = 0;
    stated.paths = (__typeof__(stated.paths)){0};
    list_each (rule, &policy->paths)
        if (!rule->origin.is_default)
            list_push(&stated.paths, *rule);
    stated.cwd = NULL;
    if (policy->separate_users)
        stated.user = NULL;
    if (policy_has_image(policy))
        stated.rootfs = resolve_loosely(policy->rootfs);
    if (box->staged && stated.workspace == WORKSPACE_WRITE)
        stated.workspace = WORKSPACE_STAGE;
    if (live && live->is_checked)
        stated.checked = CHECKED_YES;
    if (live && !live->has_display)
        stated.display.width = 0;

    descriptions all = describe_policy(&stated);
    list_each (described, &all) {
        bool is_rule = described->path || described->key->type == KEY_SYSCALL ||
                       described->key->type == KEY_REGISTRY;
        if (described->key->type == KEY_PROGRAM)
            list_push(&settings,
                      (struct fixed_setting){arena_format("exec %s", described->value), "exec",
                                             described->value, settings.count, &described->origin});
        else if (is_fixed(described->key) &&
                 !takes_the_boxs_choice(described, !live && policy->isolation_is_auto))
            list_push(&settings,
                      (struct fixed_setting){is_rule ? described->value : described->key->name,
                                             described->key->name, described->value, settings.count,
                                             &described->origin});
    }
    if (stated.workspace >= WORKSPACE_STAGE)
        add_git_guards(box, &settings);
    if (settings.count)
        qsort(settings.items, settings.count, sizeof *settings.items, by_subject_then_position);
    for (size_t i = 0; i < settings.count; i++)
        if (i + 1 == settings.count || by_subject(&settings.items[i], &settings.items[i + 1]))
            settings.items[kept++] = settings.items[i];
    settings.count = kept;
    return settings;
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
           (!mount->is_implicit && !mount_is_host(mount->parent) &&
            (mount->kind == MOUNT_WRITE || (mount->origin.file && !mount->origin.is_default)));
}

static fixed_setting_list record_of(const struct box *box, const struct policy *policy,
                                    const struct spec *spec)
{
    fixed_setting_list settings = settings_of(box, policy, spec);

    list_each (mount, &spec->mounts)
        if (mount->parent && is_granted_folder(box, mount))
            list_push(&settings, (struct fixed_setting){.subject = mount->source,
                                                        .key = FOLDER,
                                                        .value = identity_of(mount->source)});
    list_each (mount, &spec->mounts)
        if (mount->is_implicit && mount->kind == MOUNT_SCRATCH)
            list_push(&settings, (struct fixed_setting){.subject = mount->source,
                                                        .key = CACHE,
                                                        .value = mount->source});
    return settings;
}

static int write_record(const struct box *box, const fixed_setting_list *settings,
                        struct error *error)
{
    OWNED_FD fd = open(path_join(box->folder, "terms"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    BUFFER(out, PACK_LIMIT);

    list_each (setting, settings) {
        pack_string(&out, setting->subject);
        pack_string(&out, setting->key);
        pack_string(&out, setting->value);
    }
    /* It ends here, since cutting a file short makes some file systems write it out at once. */
    pack_string(&out, NULL);
    if (fd < 0 || fchmod(fd, 0600) < 0 || fd_write_all(fd, out.data, out.length) < 0)
        return fail_errno(error, "cannot save box %s in %s", box->name, box->folder);
    return 0;
}

int fixed_settings_record(const struct box *box, const struct policy *policy,
                          const struct spec *spec, struct error *error)
{
    const fixed_setting_list settings = record_of(box, policy, spec);

    return write_record(box, &settings, error);
}

static const struct fixed_setting *find(const fixed_setting_list *settings,
                                        const struct fixed_setting *wanted)
{
    const struct fixed_setting *found =
        settings->count
            ? bsearch(wanted, settings->items, settings->count, sizeof *wanted, by_subject)
            : NULL;

    return found && strcmp(found->key, wanted->key) == 0 && strcmp(found->value, wanted->value) == 0
               ? found
               : NULL;
}

/* Whether a step that resets its policy loses nothing by a box that has this setting. */
static bool restricts(const struct fixed_setting *setting)
{
    return fnmatch("@(checked|hide|mask|guard|deny-syscall|tmp|tripwire|exec|git|isolation)",
                   setting->key, FNM_EXTMATCH) == 0;
}

/* A step can always be refused more calls than its box is, and limited to fewer programs. */
static bool only_narrows(const fixed_setting_list *had, const struct fixed_setting *setting)
{
    bool has_list = false;

    if (strcmp(setting->key, "exec") != 0)
        return strcmp(setting->key, "deny-syscall") == 0;
    list_each (own, had) {
        if (strcmp(own->key, "nested") == 0 && strcmp(own->value, "yes") == 0)
            return false;
        if (strcmp(own->key, "exec") != 0)
            continue;
        if (path_under(resolve_loosely(setting->value), resolve_loosely(own->value)))
            return true;
        has_list = true;
    }
    return !has_list;
}

static int refuse(const struct box *box, const char *how, const struct fixed_setting *setting,
                  struct error *error)
{
    return fail(error,
                "box %s is live %s `%s = %s`, and keeps what it started with (run `sbx box stop "
                "%s` first)",
                box->name, how, setting->key, setting->value, box->name);
}

bool fixed_settings_parse(struct unpack in, fixed_setting_list *settings)
{
    for (const char *subject; (subject = unpack_string(&in));) {
        const char *key = unpack_string(&in), *value = unpack_string(&in);
        if (!key || !value)
            return false;
        list_push(settings, (struct fixed_setting){.subject = subject, .key = key, .value = value});
    }
    return !in.is_short;
}

/* The settings point into `storage`. */
static int read_record(const struct box *box, struct buffer *storage, fixed_setting_list *recorded,
                       struct error *error)
{
    OWNED_FD fd = open(path_join(box->folder, "terms"), O_RDONLY | O_CLOEXEC);
    struct unpack in;

    if (fd < 0 || unpack_open(fd, storage, &in) < 0)
        return fail_errno(error, "cannot read what box %s started with (run `sbx box stop %s`)",
                          box->name, box->name);
    if (!fixed_settings_parse(in, recorded))
        return fail(error,
                    "the record of what box %s started with is damaged (run `sbx box stop %s`)",
                    box->name, box->name);
    return 0;
}

static bool is_about(const struct fixed_setting *setting, const string_list *paths)
{
    if (strcmp(setting->key, FOLDER) == 0)
        return path_under_any(setting->subject, paths);
    return *setting->subject == '/' && strings_have(paths, resolve_loosely(setting->subject));
}

int fixed_settings_amend(const struct box *box, const struct policy *policy,
                         const struct spec *spec, const string_list *paths, struct error *error)
{
    fixed_setting_list recorded = {0}, fresh = record_of(box, policy, spec);
    BUFFER(storage, PACK_LIMIT);

    if (read_record(box, &storage, &recorded, error) < 0)
        return -1;
    list_keep(setting, &recorded, !is_about(setting, paths));
    list_keep(setting, &fresh, is_about(setting, paths));
    list_append(&recorded, &fresh);
    list_sort(&recorded, by_subject);
    return write_record(box, &recorded, error);
}

int fixed_settings_check(const struct box *box, const struct policy *policy, struct error *error)
{
    fixed_setting_list recorded = {0}, had = {0};
    BUFFER(storage, PACK_LIMIT);

    if (read_record(box, &storage, &recorded, error) < 0)
        return -1;
    list_each (setting, &recorded) {
        bool is_cache = strcmp(setting->key, CACHE) == 0;
        if (is_cache && policy && policy->omits_caches)
            return fail(error,
                        "box %s is live with your cache %s, which a step that resets must not get "
                        "(run `sbx box stop %s` first)",
                        box->name, setting->subject, box->name);
        if (is_cache)
            continue;
        if (strcmp(setting->key, FOLDER) != 0)
            list_push(&had, *setting);
        else if (strcmp(setting->value, identity_of(setting->subject)) != 0)
            return fail(error,
                        "%s was moved, removed or replaced while box %s was live, and the box "
                        "still has the old folder (run `sbx box stop %s` first)",
                        setting->subject, box->name, box->name);
    }
    if (!policy)
        return 0;

    fixed_setting_list asked = settings_of(box, policy, NULL);
    list_each (setting, &asked) {
        if (setting->origin->is_default || find(&had, setting) || only_narrows(&had, setting))
            continue;
        refuse(box, "without", setting, error);
        return fail_within(error, "%s: ", origin_text(setting->origin));
    }
    list_each (setting, &had)
        if (policy->was_reset && !restricts(setting) && !find(&asked, setting))
            return refuse(box, "with", setting, error);
    return 0;
}
