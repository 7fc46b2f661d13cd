#include "net/tls/anchors.h"

#include "util/arena.h"
#include "util/dir.h"
#include "util/fd.h"

#include <stdlib.h>
#include <string.h>

enum {
    ANCHORS_MAX = 64 << 20,
    HASH_DIGITS = 8,
};

static struct buffer anchors = {.limit = ANCHORS_MAX};

/* As `openssl rehash` names them. OpenSSL trusts no other file of a folder. */
static bool is_hashed(const char *name)
{
    const char *rest = name + strspn(name, "0123456789abcdef");

    return rest == name + HASH_DIGITS && *rest++ == '.' && *rest &&
           !rest[strspn(rest, "0123456789")];
}

static void read_folder(const char *path)
{
    OWNED_DIR dir = dir_open(path);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        BUFFER(one, ANCHORS_MAX);
        /* Most are in the bundle too. */
        if (is_hashed(entry->d_name) && file_read(dir->fd, entry->d_name, &one) == 0 &&
            !strstr(buffer_string(&anchors), buffer_string(&one)))
            buffer_format(&anchors, "\n%s", buffer_string(&one));
    }
}

int anchors_read(struct error *error)
{
    const char *file = getenv("SSL_CERT_FILE"), *folders = getenv("SSL_CERT_DIR");
    char *rest = arena_string(folders ?: ssl.X509_get_default_cert_dir());

    if (file_read(AT_FDCWD, file ?: ssl.X509_get_default_cert_file(), &anchors) < 0 && file)
        return fail_errno(error, "cannot read %s, which SSL_CERT_FILE names", file);
    for (const char *folder; (folder = strsep(&rest, ":"));)
        read_folder(folder);
    if (!memmem(buffer_string(&anchors), anchors.length, "CERTIFICATE-----", 16))
        return fail(error, "this machine trusts no CA, so no server could be verified (install "
                           "ca-certificates, or set SSL_CERT_FILE)");
    return 0;
}

void anchors_install(SSL_CTX *context)
{
    const char *at = buffer_string(&anchors), *end = at + anchors.length;

    /* One at a time, so that a bad one costs no other. */
    for (const char *next; at < end; at = next) {
        next = memmem(at + 1, end - at - 1, "-----BEGIN ", 11) ?: end;
        BIO *source = ssl.BIO_new_mem_buf(at, (int)(next - at));
        X509 *anchor = source ? ssl.PEM_read_bio_X509_AUX(source, NULL, NULL, (char[]){""}) : NULL;
        if (anchor)
            ssl.X509_STORE_add_cert(ssl.SSL_CTX_get_cert_store(context), anchor);
        ssl.X509_free(anchor);
        ssl.BIO_free(source);
    }
    ssl.ERR_clear_error();
    buffer_free(&anchors);
}
