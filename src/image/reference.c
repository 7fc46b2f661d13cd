#include "image/reference.h"

#include "util/folders.h"
#include "util/path.h"
#include "util/words.h"

#include <limits.h>
#include <unistd.h>

#define LOWER "abcdefghijklmnopqrstuvwxyz0123456789"
#define EITHER LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

bool is_digest(const char *text)
{
    const char *hex = after_prefix(text ?: "", "sha256:");

    return hex && strspn(hex, "0123456789abcdef") == 64 && !hex[64];
}

static int parse_file(const char *text, const char *base, struct reference *reference,
                      struct error *error)
{
    char *path = arena_string(text), *end = path, here[PATH_MAX];

    for (; *text && *text != ':'; text++)
        *end++ = *(text += *text == '\\' && is_in(text[1], ":\\"));
    *end = '\0';
    if (!*path || (*text && !text[1]))
        return fail(error, "an image's file is named as PATH or PATH:NAME");
    const char *expanded = folder_expand_home(path);
    if (*expanded != '/' && !base && !(base = getcwd(here, sizeof here)))
        return fail_errno(error, "cannot tell where %s is", path);
    reference->kind = REFERENCE_FILE;
    reference->path = *expanded == '/' ? expanded : path_join(base, expanded);
    /* After a link, ".." is not the folder that the text suggests. */
    if (!strstr(reference->path, "/.."))
        reference->path = path_clean(reference->path);
    reference->member = *text ? arena_string(text + 1) : NULL;
    reference->text = arena_format("%s%s", with_backslashes(reference->path, ":\\"), text);
    return 0;
}

static bool is_word(const char *text, const char *first, const char *rest)
{
    return is_in(*text, first) && !text[strspn(text, rest)];
}

/* It lets no option and no other transport through. skopeo checks the finer points. */
static int parse_registry(const char *text, struct reference *reference, struct error *error)
{
    char *digest = arena_string(text), *name = strsep(&digest, "@");
    char *tag = strchr(strrchr(name, '/') ?: name, ':');
    const char *slash = strchr(name, '/');

    if (tag)
        *tag++ = '\0';
    const char *host = slash ? arena_slice(name, slash - name) : "localhost";
    if (strlen(text) > 512 || !is_word(host, EITHER "[", EITHER "._-:[]") ||
        !is_word(slash ? slash + 1 : name, LOWER, LOWER "._-/") ||
        (tag && !is_word(tag, EITHER "_", EITHER "._-")) || (digest && !is_digest(digest)))
        return fail(error,
                    "%.200s names no image (write [HOST/]NAME[:TAG] in lower case, or a path that "
                    "starts with / or ./)",
                    text);
    reference->kind = REFERENCE_REGISTRY;
    reference->text = digest ? arena_format("docker://%s@%s", name, digest)
                             : arena_format("docker://%s:%s", name, tag ?: "latest");
    return 0;
}

int reference_parse(const char *text, const char *base, struct reference *reference,
                    struct error *error)
{
    const char *first = arena_slice(text, strcspn(text, ":")), *rest = text + strlen(first);

    *reference = (struct reference){.kind = REFERENCE_ID};
    const char *hex = after_prefix(text, "sha256:") ?: text;
    const size_t digits = strspn(hex, "0123456789abcdef");
    if (!hex[digits] && digits >= 12 && digits <= 64) {
        reference->text = arena_format("sha256:%s", hex);
        return 0;
    }
    if (after_prefix(text, "docker://"))
        return parse_registry(rest + 3, reference, error);
    if (*rest && word_is_among(first, "oci oci-archive docker-archive"))
        return parse_file(rest + 1, base, reference, error);
    if (is_in(*text, "/.") || after_prefix(text, "~/") ||
        word_matches(first, "*.tar *.tgz *.tar.gz *.tar.zst *.tar.xz *.tar.bz2", 0))
        return parse_file(text, base, reference, error);
    if (*rest && strcmp(first, "sha256") == 0)
        return fail(error, "%.200s is no image's id, which has 12 to 64 hexadecimal digits", text);
    if (*rest && word_is_among(first, "containers-storage docker-daemon dir ostree sif tarball"))
        return fail(error,
                    "sbx does not read images from %s: (save the image as an archive, and name "
                    "that file)",
                    first);
    return parse_registry(text, reference, error);
}
