/* Asks the classifier about a private file, and then copies it to the host or holds it. */
#include "broker/guarded/state.h"

#include "guard/trust/held.h"
#include "guard/trust/trust.h"
#include "undo/recorder.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/path.h"

#include <errno.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACL "system.posix_acl_access"

enum {
    INDEX_LEAD_S = 2,
};

static int unlink_as_step(const struct spec *spec, int folder, const char *name)
{
    AS_STEP(spec);

    return unlinkat(folder, name, 0);
}

int host_remove(const struct guarded_writes *self, const char *host_path)
{
    const struct stat status = host_status(host_path);
    OWNED_FD folder = host_open_parent(host_path);

    if (folder < 0)
        return -1;
    if (status.st_mode)
        undo_before(UNDO_REMOVE, &(struct undo_place){host_path, &status, folder}, NULL);
    int result = unlink_as_step(self->spec, folder, path_name(host_path));
    if (status.st_mode)
        undo_after();
    return result < 0 && errno != ENOENT ? -1 : 0;
}

/*
 * What is live at a name that needs trust is the user's. What is merely inert there may be a
 * step's, and could be harmful at the same path once a folder above it has become a repository.
 */
void host_trust(const struct guarded_writes *self, const char *host_path)
{
    struct classifier *classifier = self->classifier;

    if (!classifier_has_guard(classifier, host_path)) {
        mode_t type = tree_view_type(&host_view, host_path);
        if (classifier_sensitivity(classifier, &host_view, host_path, type) < SENSITIVITY_IMMEDIATE)
            return;
        if (classifier_judge_path(classifier, &host_view, host_path).verdict == CHANGE_INERT)
            return;
    }
    trust_remember_present(host_path);
}

void host_remember(struct guarded_writes *self, const char *host_path)
{
    struct removed_file *removed = &self->removed[self->removals % COUNT(self->removed)];

    if (!host_status(host_path).st_mode)
        return;
    host_trust(self, host_path);
    self->removals++;
    fd_close(&removed->fd);
    removed->fd = open_place(AT_FDCWD, host_path);
    text_replace(&removed->host_path, host_path);
}

static bool is_same_version(const struct stat *one, const struct stat *other)
{
    return one->st_mode == other->st_mode && one->st_ino == other->st_ino &&
           one->st_size == other->st_size &&
           !memcmp(&one->st_mtim, &other->st_mtim, sizeof(struct timespec));
}

/* To the step, an edit in place must look like one. */
static void carry_acl(const char *host_path, int folder, const char *draft, mode_t mode)
{
    const char *path = arena_format("/proc/self/fd/%d/%s", folder, draft);
    char *acl = arena_alloc(XATTR_SIZE_MAX);
    ssize_t size = lgetxattr(host_path, ACL, acl, XATTR_SIZE_MAX);

    if (size > 0 && S_ISREG(mode) && lsetxattr(path, ACL, acl, size, 0) == 0)
        chmod(path, mode & 0777);
}

/* Replaces what the file covers. That also takes the file's mount away. Returns -1 and errno. */
static int put_on_host(const struct guarded_writes *self, struct private_file *file,
                       const struct original *original)
{
    OWNED_FD folder = host_open_parent(file->host_path);
    struct original owned = *original;
    const char *draft = arena_format(".sbx-%s", random_digits(16));

    /* The folder decides the group of a new file. */
    owned.status.st_gid = file->covered.st_mode ? file->covered.st_gid : (gid_t)-1;
    if (folder < 0 || original_copy(self->spec, &owned, folder, draft) < 0)
        return -1;
    carry_acl(file->host_path, folder, draft, original->content.mode);
    undo_before(UNDO_REMOVE, &(struct undo_place){file->host_path, &file->covered, folder}, NULL);
    int problem = renameat(folder, draft, folder, path_name(file->host_path)) < 0 ? errno : 0;
    undo_after();
    if ((errno = problem))
        return file_abandon(folder, draft);
    file->is_mounted = false;
    file->covered = host_status(file->host_path);
    return 0;
}

/* As after `touch`, or an open that wrote nothing. The user's file then keeps its inode. */
static bool land_times_only(const struct guarded_writes *self, struct private_file *file,
                            const struct original *original)
{
    const struct timespec times[] = {original->status.st_atim, original->status.st_mtim};
    OWNED_FD folder = file->covered.st_mode ? host_open_parent(file->host_path) : -1;
    const char *name = path_name(file->host_path);
    ORIGINAL(host);

    if (folder < 0 || original_open(self->spec, &host, folder, name) < 0 ||
        !originals_are_alike(&host, original))
        return false;
    if (memcmp(&host.status.st_mtim, &times[1], sizeof times[1]) != 0)
        utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW);
    return true;
}

struct judgement original_judge(const struct guarded_writes *self, const char *host_path,
                                const struct original *original)
{
    const struct guarded_content *content = &original->content;
    const struct proposed_change change = {host_path, content->mode, content->fd,
                                           .link_text = content->text};

    return classifier_judge(self->classifier, &host_view, &change);
}

/* The step removed the user's file only to write this one, so the host gets it back. */
static void restore_removed(struct guarded_writes *self, struct private_file *file)
{
    for (size_t age = 1; age <= COUNT(self->removed) && age <= self->removals; age++) {
        const struct removed_file *removed =
            &self->removed[(self->removals - age) % COUNT(self->removed)];
        ORIGINAL(original);
        if (strcmp(removed->host_path, file->host_path) != 0)
            continue;
        if (original_open(self->spec, &original, removed->fd, "") < 0)
            return;
        /* Git believes what its index says of a file only if the file is older than the index. */
        if (original.status.st_mtime > time(NULL) - INDEX_LEAD_S)
            original.status.st_mtime = time(NULL) - INDEX_LEAD_S;
        if (original_freeze(&original) == 0 &&
            original_judge(self, file->host_path, &original).verdict == CHANGE_TRUSTED)
            put_on_host(self, file, &original);
        return;
    }
}

static void land_inert_part(const struct guarded_writes *self, struct private_file *file,
                            const struct original *original)
{
    struct original part = *original;

    part.content.text = file->inert_part;
    part.status.st_size = (off_t)strlen(file->inert_part);
    if (!land_times_only(self, file, &part))
        put_on_host(self, file, &part);
}

static void refuse(struct guarded_writes *self, struct private_file *file, const char *reason)
{
    bool is_deep = classifier_sensitivity(self->classifier, &host_view, file->host_path, S_IFREG) ==
                   SENSITIVITY_DEFERRED;

    text_replace(&file->reason, reason);
    file->judged_ms = clock_ms();
    /* Git's working files and a test's new ones are mostly removed again. */
    bool may_pass = is_deep && (!file->covered.st_mode ||
                                !classifier_has_guard(self->classifier, file->host_path));
    private_set_state(self, file, may_pass ? PRIVATE_HELD_LAST : PRIVATE_HELD_SOON);
    private_mount(self, file);
}

static void hold_content(struct guarded_writes *self, const struct private_file *file,
                         const struct original *original)
{
    const struct hold_request request = {file->host_path, self->workspace, file->reason,
                                         file->inert_part};
    const char *shown = path_under(file->host_path, self->workspace) ?: file->host_path;

    self->holds++;
    if (held_keep_content(&request, &original->content) > 0)
        buffer_add_field(&self->held, shown);
}

/* A program may rename a file into place first, and flush it afterwards. */
static void catch_up_with_renamed(struct guarded_writes *self, struct private_file *file)
{
    OWNED_FD renamed = fd_take(&file->renamed);
    ORIGINAL(original);

    if (renamed < 0 || original_open(self->spec, &original, renamed, "") < 0)
        return;
    private_unmount(self, file);
    unlinkat(self->copies, file->name, 0);
    if (original_copy(self->spec, &original, self->copies, file->name) == 0)
        return;
    text_replace(&file->reason, arena_format("sbx cannot check it (%s)", strerror(errno)));
    hold_content(self, file, &original);
}

static void judge_and_land(struct guarded_writes *self, struct private_file *file)
{
    const struct stat host = host_status(file->host_path);
    struct timespec now;
    ORIGINAL(original);

    catch_up_with_renamed(self, file);
    text_replace(&file->inert_part, NULL);
    if (original_open(self->spec, &original, self->copies, file->name) < 0 ||
        original_freeze(&original) < 0) {
        refuse(self, file, arena_format("sbx cannot check it (%s)", strerror(errno)));
        return;
    }
    if (!is_same_version(&host, &file->covered)) {
        refuse(self, file, "it was changed on the host while the step wrote it");
        return;
    }
    if (land_times_only(self, file, &original)) {
        private_free(self, file);
        return;
    }
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    struct judgement judgement = original_judge(self, file->host_path, &original);
    if (judgement.verdict == CHANGE_HELD) {
        if (text_replace(&file->inert_part, judgement.inert_part))
            land_inert_part(self, file, &original);
        else if (!host.st_mode)
            restore_removed(self, file);
        refuse(self, file, judgement.reason);
    } else if (put_on_host(self, file, &original) < 0) {
        refuse(self, file, arena_format("sbx cannot put it in place (%s)", strerror(errno)));
    } else {
        const char *host_path = arena_string(file->host_path), *path = arena_string(file->path);
        private_free(self, file);
        if (judgement.new_repository)
            folder_became_repository(self, judgement.new_repository, host_path, path, now);
    }
}

bool private_has_writers(const struct guarded_writes *self, const struct private_file *file)
{
    return file_has_writers(file->renamed) ||
           name_has_writers(self->spec, self->copies, file->name);
}

void private_submit(struct guarded_writes *self, struct private_file *file)
{
    if (!private_has_writers(self, file)) {
        judge_and_land(self, file);
        return;
    }
    private_set_state(self, file, PRIVATE_OPEN);
    private_mount(self, file);
}

void private_hold(struct guarded_writes *self, struct private_file *file)
{
    ORIGINAL(original);

    private_set_state(self, file, PRIVATE_HELD);
    if (original_open(self->spec, &original, self->copies, file->name) == 0)
        hold_content(self, file, &original);
}

void private_finish(struct guarded_writes *self, struct private_file *file)
{
    const char *host_path = arena_string(file->host_path);

    if (file->state == PRIVATE_OPEN)
        judge_and_land(self, file);
    file = private_find(self, host_path);
    if (!file)
        return;
    private_unmount(self, file);
    if (file->state != PRIVATE_HELD)
        private_hold(self, file);
    private_free(self, file);
}

struct private_file *host_make_private(struct guarded_writes *self, const char *host_path,
                                       const char *path)
{
    const struct write_target whole = {AT_FDCWD, host_path, host_path, .path = path};
    struct private_file *file = private_take_over(self, &whole);

    if (!file)
        return NULL;
    if (host_remove(self, host_path) < 0) {
        private_free(self, file);
        return NULL;
    }
    file->covered = (struct stat){0};
    return file;
}

void host_hold_if_untrusted(const struct guarded_writes *self, const char *host_path)
{
    struct judgement judgement = classifier_judge_path(self->classifier, &host_view, host_path);

    if (judgement.verdict == CHANGE_HELD)
        held_take(&(struct hold_request){host_path, self->workspace, judgement.reason, NULL}, NULL);
}

void live_add(struct guarded_writes *self, const struct write_target *target)
{
    if (self->live.length > self->live.limit / 2)
        live_check(self, true);
    placeholders_note(self, target->host_path, target->path, "");
    buffer_add_field(&self->live, target->host_path);
    buffer_add_field(&self->live, target->path);
}

static void check_live_file(struct guarded_writes *self, const char *host_path, const char *path)
{
    if (private_find(self, host_path) || !host_status(host_path).st_mode)
        return;
    if (classifier_judge_path(self->classifier, &host_view, host_path).verdict != CHANGE_HELD)
        return;
    struct private_file *file = host_make_private(self, host_path, path);
    if (file)
        private_submit(self, file);
    else
        host_hold_if_untrusted(self, host_path);
}

void live_check(struct guarded_writes *self, bool checks_all)
{
    __attribute__((cleanup(buffer_free))) struct buffer list = self->live;

    self->live = (struct buffer){.limit = list.limit};
    for (size_t at = 0, length; at < list.length; at += length) {
        const char *host_path = list.data + at, *path = host_path + strlen(host_path) + 1;
        ARENA_SCOPE;
        length = strlen(host_path) + strlen(path) + 2;
        if (!checks_all && name_has_writers(self->spec, AT_FDCWD, host_path))
            buffer_add(&self->live, host_path, length);
        else
            check_live_file(self, host_path, path);
    }
}
