#include "util/path.h"

#include "util/words.h"

char *path_join(const char *folder, const char *name)
{
    if (name[0] == '/')
        return arena_string(name);

    size_t length = strlen(folder);
    char *path = arena_alloc(length + strlen(name) + 2);
    char *end = stpcpy(path, folder);
    if (name[0] && length && end[-1] != '/')
        *end++ = '/';
    stpcpy(end, name);
    return path;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash && slash != path ? arena_slice(path, slash - path) : arena_string("/");
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

char *path_clean(const char *path)
{
    char *clean = arena_alloc(strlen(path) + 2);
    size_t used = 0;

    while (*path) {
        size_t length = strchrnul(path, '/') - path;
        if (length == 2 && memcmp(path, "..", 2) == 0) {
            while (used && clean[--used] != '/')
                continue;
        } else if (length > 1 || (length == 1 && path[0] != '.')) {
            clean[used++] = '/';
            memcpy(clean + used, path, length);
            used += length;
        }
        path += length + (path[length] == '/');
    }
    if (!used)
        clean[used++] = '/';
    clean[used] = '\0';
    return clean;
}

const char *path_under(const char *path, const char *folder)
{
    size_t length = strlen(folder);

    if (strncmp(path, folder, length) != 0)
        return NULL;
    if ((length == 1 && folder[0] == '/') || path[length] == '\0')
        return path + length;
    return path[length] == '/' ? path + length + 1 : NULL;
}

bool path_under_any(const char *path, const string_list *folders)
{
    list_each (folder, folders)
        if (path_under(path, *folder))
            return true;
    return false;
}

static int rank(char byte)
{
    return byte == '\0' ? 0 : byte == '/' ? 1 : (unsigned char)byte + 1;
}

int path_compare(const char *a, const char *b)
{
    while (*a && *a == *b) {
        a++;
        b++;
    }
    return rank(*a) - rank(*b);
}

bool path_is_dependency_folder(const char *name)
{
    return word_is_among(name,
                         ".git node_modules site-packages __pycache__ .venv .tox .pnpm-store");
}
