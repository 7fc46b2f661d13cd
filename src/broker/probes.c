#include "broker/probes.h"

#include "audit/advice.h"
#include "broker/obstacles.h"
#include "util/fd.h"
#include "util/path.h"
#include "util/resolve.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

/* Patterns, separated by spaces, for a path or a folder above it. First those in the home folder.
 */
static const char home_habits[] =
    ".bashrc .bash_* .profile .zsh* .zprofile .zlogin .inputrc .terminfo .*_history .lesshst "
    ".gitconfig .config/git .netrc .curlrc .wgetrc .npmrc .npm .node_modules .node_libraries "
    ".yarnrc* .config/pnpm .config/pip .pip .pydistutils.cfg .local/lib/python* .condarc .cache "
    ".config/uv .cargo .rustup .config/go .gemrc .gem .bundle .m2 .gradle .ccache .config/ccache "
    ".local/share/mime .config/fontconfig .fonts* .editorconfig";

static const char system_habits[] =
    "*/__pycache__ /run/nscd /run/systemd /dev/log /var/cache /var/lib/sss /var/lib/locales "
    "/var/db /run/utmp /run/mount /var/log/?tmp /tmp/node-compile-cache /tmp/hsperfdata_* "
    "/tmp/v8-compile-cache-*";

/* What tools seek in each folder above the current one. */
static const char project_markers[] =
    ".* HEAD node_modules package.json package-lock.json pnpm-workspace.yaml yarn.lock "
    "[jt]sconfig.json Cargo.toml rust-toolchain* rustfmt.toml clippy.toml go.mod go.work "
    "pyproject.toml setup.cfg setup.py tox.ini pytest.ini conftest.py uv.toml Gemfile";

/* Writes that their programs can do without. */
static const char optional_writes[] = "*/.git/index.lock */.pytest_cache */.mypy_cache";

/* Newer ways to do what an older call does, and sockets that libraries try in passing. */
static const char optional_calls[] =
    "socket socketpair *xattrat file_?etattr statmount listmount open_tree* process_madvise "
    "process_mrelease memfd_secret *_pages set_mempolicy_home_node lsm_* userfaultfd";

static bool matches(const char *patterns, const char *text)
{
    char *rest = arena_string(patterns);

    for (const char *pattern; text && (pattern = strsep(&rest, " "));)
        if (fnmatch(pattern, text, FNM_LEADING_DIR) == 0)
            return true;
    return false;
}

static bool is_name_byte(char byte)
{
    return isalnum((unsigned char)byte) || (byte && strchr("._-/", byte));
}

enum mention {
    MENTION_NONE,
    MENTION_WITHIN, /* an argument, such as a script */
    MENTION_WHOLE,
};

static enum mention find_mention(const char *line, size_t size, const char *part)
{
    const char *end = line + size;
    size_t length = strlen(part);

    for (const char *at = line; (at = memmem(at, (size_t)(end - at), part, length)); at++)
        if (!is_name_byte(at[length]) && (at == line || !is_name_byte(at[-1])))
            return !at[length] && at > line && !at[-1] ? MENTION_WHOLE : MENTION_WITHIN;
    return MENTION_NONE;
}

/* What a process was told to use, it does not merely probe for. */
static enum mention mention_of(const struct touch *touch, const char *in_home)
{
    char line[16384] = "";

    if (touch->is_command)
        return strchr(touch->typed, '/') ? MENTION_WHOLE : MENTION_NONE;
    OWNED_FD fd = open(arena_format("/proc/%d/cmdline", touch->call->thread), O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, line, sizeof line - 1);
    if (size <= 0 || !touch->typed[0])
        return MENTION_NONE;
    enum mention mention = find_mention(line, (size_t)size, touch->typed);
    return mention || !in_home ? mention
                               : find_mention(line, (size_t)size, arena_format("~/%s", in_home));
}

static enum need judge_search(const struct touch *touch, const string_list *folders)
{
    struct sight other;

    list_each (folder, folders)
        if (sight_of(touch->call->listener->sandbox.root,
                     path_join(*folder, path_name(touch->typed)), true, &other) == 0 &&
            other.exists && !other.is_stand_in)
            return NEED_NONE;
    return NEED_PERHAPS;
}

static bool is_search(const struct touch *touch, const string_list *folders)
{
    if (touch->is_command)
        return true;
    list_each (folder, folders)
        if (touch->typed[0] == '/' && strcmp(path_clean(path_parent(touch->typed)), *folder) == 0)
            return true;
    return false;
}

enum need probes_judge_touch(const struct touch *touch)
{
    const struct listener *listener = touch->call->listener;
    const struct sight *sight = &touch->sight;
    const char *home = resolve_loosely(listener->spec->home),
               *in_home = path_under(sight->path, home);
    bool writes = touch->kind & TOUCH_WRITES;
    string_list folders = touch_search_path(listener);

    /* `mkdir -p` may start from either end, and goes on to make the folders above. */
    if (touch->makes_folder && !sight->is_read_only)
        return NEED_PERHAPS;
    enum mention mention = mention_of(touch, in_home);
    if (mention && touch->kind == TOUCH_LOOK && !sight->is_stand_in)
        return mention == MENTION_WHOLE ? NEED_LIKELY : NEED_PERHAPS;
    if (mention)
        return NEED_SURE;
    if (!writes && is_search(touch, &folders))
        return judge_search(touch, &folders);
    if (matches(system_habits, sight->path))
        return NEED_NONE;
    if (matches(home_habits, in_home))
        return writes && sight->is_read_only ? NEED_PERHAPS : NEED_NONE;
    if (!writes && in_home && in_home[0] == '.')
        return touch->kind != TOUCH_LOOK && advice_credentials(sight->path) == CREDENTIALS_HERE
                   ? NEED_SURE
                   : NEED_PERHAPS;
    if (!writes && !sight->is_stand_in && path_under(listener->spec->start, sight->reached) &&
        matches(project_markers, path_under(sight->path, sight->reached)))
        return NEED_NONE;
    if (touch->kind == TOUCH_LOOK || (in_home && in_home[0] == '.' && !sight->is_read_only) ||
        matches(optional_writes, sight->path) || !obstacle_is_only_sbx(touch))
        return NEED_PERHAPS;
    return NEED_SURE;
}

enum need probes_judge_call(const char *name)
{
    return matches(optional_calls, name) ? NEED_PERHAPS : NEED_SURE;
}
