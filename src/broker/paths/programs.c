/*
 * chdir and execve, which only the kernel can make. One that the mounts would refuse is refused,
 * and one whose path would lead the kernel elsewhere is pointed at the real file (redirect.h).
 *
 * Neither is a barrier. A current folder counts only by its path, and Landlock decides what runs.
 */
#include "backend/namespace/identity.h"
#include "broker/observe/observe.h"
#include "broker/paths/paths.h"
#include "broker/paths/redirect.h"
#include "plan/real_paths.h"
#include "util/executable.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_INTERPRETERS = 5, /* as in the kernel */
};

static void give_up(const struct call *call, const char *path, const char *real)
{
    struct translator *translator = call->listener->translator;

    if (!translator->has_told_of_paths)
        say("cannot %s %s: with isolation = landlock it lies at %s, and sbx cannot trace this "
            "process to tell the kernel so (begin the path with $TMPDIR or $HOME)",
            call->operation == OP_CHDIR ? "enter" : "run", path, real);
    translator->has_told_of_paths = true;
    call_finish(call, ENOENT);
}

static const char *real_path_of(const struct found *found)
{
    const char *path = lookup_path_of(found->file >= 0 ? found->file : found->folder);

    return !path || found->file >= 0 ? path : path_join(path, found->name);
}

/* Returns an errno value, or 0. To search a folder is the same right as to run a file. */
static int check_access(const struct lookup *lookup, const struct found *found, mode_t type)
{
    const bool is_open = found->file >= 0;
    const mode_t mode = found->status.stx_mode;

    if (!mode)
        return ENOENT;
    if (!S_ISDIR(mode) && (type == S_IFDIR || found->has_final_slash))
        return ENOTDIR;
    if ((mode & S_IFMT) != type)
        return S_ISLNK(mode) ? ELOOP : EACCES;
    if (opens_check(lookup->translator->listener, found, O_RDONLY))
        return EACCES;
    if (identity_act_as_step(lookup->spec) < 0)
        return errno;
    const long result = syscall(SYS_faccessat2, is_open ? found->file : found->folder,
                                is_open ? "" : found->name, X_OK, AT_EACCESS | AT_EMPTY_PATH);
    identity_act_as_self();
    return result < 0 ? errno : 0;
}

/* Whether the kernel would enter a folder of the host's that has the same path. */
static bool has_namesake(const struct call *call, const char *path, const struct found *found)
{
    OWNED_FD from = path[0] == '/' ? -1 : thread_open_descriptor(call->thread, AT_FDCWD);
    OWNED_FD native = openat(from, path, O_PATH | O_DIRECTORY | O_CLOEXEC);

    return native >= 0 && strings_equal(lookup_path_of(native), found->inside) &&
           faccessat(native, ".", X_OK, 0) == 0;
}

static int open_folder(const struct spec *spec, const struct found *found)
{
    if (identity_act_as_step(spec) < 0)
        return -1;
    const int folder = open_no_links(found->folder, found->name, O_RDONLY | O_DIRECTORY, 0);
    identity_act_as_self();
    return folder;
}

static void serve_chdir(const struct call *call, const char *path)
{
    const struct lookup lookup = listener_lookup(call->listener, call->thread);
    FOUND(found);

    if (translate_is_on_way_home(&lookup, AT_FDCWD, path)) {
        call_leave_to_kernel(call);
        return;
    }
    if (translate_path(&lookup, AT_FDCWD, path, LAST_LINK_FOLLOWED, &found) < 0 ||
        (errno = check_access(&lookup, &found, S_IFDIR))) {
        call_finish(call, errno);
        return;
    }
    /*
     * In "/" and its like, getcwd() should give the usual path. And `mkdir -p $HOME/x` enters one
     * folder after another, which must lead to the private root.
     */
    if (opens_is_in_place(call, path, &found) ||
        ((found.mount->kind == MOUNT_EMPTY ||
          real_leads_to_own_folder(lookup.spec, found.inside)) &&
         has_namesake(call, path, &found))) {
        call_leave_to_kernel(call);
        return;
    }
    OWNED_FD folder = open_folder(lookup.spec, &found);
    if (folder >= 0 && redirect_chdir(call, folder) == 0)
        return;
    if (has_namesake(call, path, &found))
        call_leave_to_kernel(call);
    else
        give_up(call, path, real_path_of(&found) ?: "another path");
}

/* A script's interpreter and the one argument that it may have. Empty for any other file. */
static string_list read_first_line(const struct spec *spec, const struct found *found)
{
    char line[EXECUTABLE_LINE] = "";
    string_list words = {0};

    if (identity_act_as_step(spec) < 0)
        return words;
    OWNED_FD file = found->file >= 0 ? open(fd_path(found->file).text, READ_FLAGS | O_CLOEXEC)
                                     : open_to_read(found->folder, found->name);
    identity_act_as_self();
    if (file < 0 || pread(file, line, sizeof line - 1, 0) < 0 || !after_prefix(line, "#!"))
        return words;
    char *end = strchrnul(line, '\n');
    while (is_in(end[-1], " \t"))
        end--;
    *end = '\0';
    const char *name = after_blanks(line + 2);
    const size_t length = strcspn(name, " \t");
    if (length)
        list_push(&words, arena_slice(name, length));
    if (name[length])
        list_push(&words, arena_string(after_blanks(name + length)));
    return words;
}

struct program {
    const char *real;  /* NULL if the kernel finds it by the path that was given */
    string_list words; /* of its first line, if the kernel would miss an interpreter */
};

/* The last link stays in the path if it can, since a script may go by its name. */
static const char *path_for_kernel(const struct call *call, const char *path,
                                   const struct found *found)
{
    const struct lookup lookup = listener_lookup(call->listener, call->thread);
    FOUND(link);
    const char *real = translate_path(&lookup, call->target.from, path, LAST_LINK_KEPT, &link) < 0
                           ? NULL
                           : real_path_of(&link);

    if (!real || !opens_is_in_place(call, real, found))
        real = real_path_of(found);
    return real && opens_is_in_place(call, real, found) ? real : NULL;
}

/* Returns an errno value, or 0. */
static int find_program(const struct call *call, const char *path, int depth,
                        struct program *program)
{
    const struct lookup lookup = listener_lookup(call->listener, call->thread);
    const enum last_link last =
        call->flags & AT_SYMLINK_NOFOLLOW ? LAST_LINK_KEPT_IF_BARE : LAST_LINK_FOLLOWED;
    FOUND(found);

    if ((!*path && call->flags & AT_EMPTY_PATH
             ? translate_descriptor(&lookup, call->target.from, &found)
             : translate_path(&lookup, call->target.from, path, last, &found)) < 0)
        return errno;
    int problem = depth > MOST_INTERPRETERS ? ELOOP : check_access(&lookup, &found, S_IFREG);
    if (problem)
        return problem;
    if (!opens_is_in_place(call, path, &found) &&
        !(program->real = path_for_kernel(call, path, &found)))
        return ENAMETOOLONG;
    const string_list words = read_first_line(lookup.spec, &found);
    struct call plain = *call;
    struct program interpreter = {0};
    plain.target.from = AT_FDCWD;
    plain.flags = 0;
    if (words.count && (problem = find_program(&plain, words.items[0], depth + 1, &interpreter)))
        return problem;
    /* A private file at a guarded name is stored under another, and hooks go by $0. */
    const bool has_other_name = found.inside && strcmp(path_name(found.inside), found.name) != 0;
    if (interpreter.real || interpreter.words.count || (program->real && has_other_name))
        program->words = words;
    return 0;
}

/* The call that this leads to is served in its turn, which finds the interpreter. */
static void serve_exec(const struct call *call, const char *path)
{
    struct program program = {0};
    const int problem = find_program(call, path, 0, &program);

    if (problem) {
        call_finish(call, problem);
        return;
    }
    if (!program.real && !program.words.count) {
        call_leave_to_kernel(call);
        return;
    }
    const char *next = program.words.count ? program.words.items[0] : program.real;
    if (program.words.count && path[0] != '/' && call->target.from != AT_FDCWD)
        path = arena_format("/dev/fd/%d%s%s", call->target.from, *path ? "/" : "", path);
    if (program.words.count)
        list_push(&program.words, path);
    if (redirect_exec(call, next, &program.words) < 0)
        give_up(call, program.words.count ? next : path,
                program.real ?: real_path_for_step(call->listener->spec, next));
}

/*
 * Until its first execve the command has the executor's memory, which nobody may read. It tries
 * each folder of its PATH in turn. Returns the errno value of this try, or 0.
 */
static int check_command(const struct call *call)
{
    const struct listener *listener = call->listener;
    const struct lookup lookup = listener_lookup(listener, 0);
    size_t *tries = &listener->translator->command_tries;
    const char *name = listener->argv[0];
    string_list folders = {0};
    FOUND(found);

    if (strchr(name, '/'))
        list_push(&folders, listener->spec->start);
    else
        folders = access_search_path(listener);
    if (call->number != SYS_execve || *tries >= folders.count)
        return 0;
    const char *path = path_join(folders.items[(*tries)++], name);
    const int problem = translate_path(&lookup, -1, path, LAST_LINK_FOLLOWED, &found) < 0
                            ? errno
                            : check_access(&lookup, &found, S_IFREG);
    /* /proc/self and /dev/fd mean nothing here. */
    if (problem && !(found.inside && path_under(found.inside, "/proc")))
        return problem;
    *tries = SIZE_MAX;
    return 0;
}

static void take(struct service *service, const struct call *call)
{
    char path[PATH_MAX];

    (void)service;
    if (thread_read_path(call->thread, call->target.address, path) == 0) {
        call->listener->translator->command_tries = SIZE_MAX;
        (call->operation == OP_CHDIR ? serve_chdir : serve_exec)(call, path);
    } else if (errno == EPERM && (errno = check_command(call))) {
        call_finish(call, errno);
    } else {
        call_leave_to_kernel(call);
    }
}

struct service *programs_new(struct listener *listener)
{
    static struct service service = {.operations = 1U << OP_CHDIR | 1U << OP_EXEC, .take = take};

    if (!listener->spec->private_root)
        return NULL;
    operations_trap(listener->traps, service.operations, 'f', (struct trapped_call){0});
    return &service;
}
