#include "audit/signer.h"

#include "util/base64.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <nettle/eddsa.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* SubjectPublicKeyInfo up to the key's own bytes (RFC 8410). */
static const uint8_t der_opening[] = {0x30, 0x2a, 0x30, 0x05, 0x06, 0x03,
                                      0x2b, 0x65, 0x70, 0x03, 0x21, 0x00};

struct key_pair {
    uint8_t secret[ED25519_KEY_SIZE];
    uint8_t der[sizeof der_opening + ED25519_KEY_SIZE];
};

static int load(struct key_pair *pair, struct error *error)
{
    const char *folder = path_join(folder_state(), "audit/keys/1");
    const char *path = path_join(folder, "ed25519");
    OWNED_FD lock = folder_make(folder) < 0 ? -1 : open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    BUFFER(stored, 2 * sizeof pair->secret);

    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail_errno(error, "cannot keep a key in %s (set XDG_STATE_HOME)", folder);
    if (access(path, F_OK) < 0 && errno == ENOENT &&
        (getentropy(pair->secret, sizeof pair->secret) < 0 ||
         file_replace(AT_FDCWD, path, pair->secret, sizeof pair->secret) < 0))
        return fail_errno(error, "cannot make the key %s", path);
    if (file_read(AT_FDCWD, path, &stored) < 0 && errno != EFBIG)
        return fail_errno(error, "cannot read the key %s", path);
    if (stored.length != sizeof pair->secret)
        return fail(error, "the key %s is damaged (restore it, or delete it to get a new one)",
                    path);
    memcpy(pair->secret, stored.data, sizeof pair->secret);
    ed25519_sha512_public_key(mempcpy(pair->der, der_opening, sizeof der_opening), pair->secret);
    return 0;
}

int signer_sign(const void *bytes, size_t length, struct signature *signature, struct error *error)
{
    uint8_t raw[ED25519_SIGNATURE_SIZE];
    struct key_pair pair;

    if (load(&pair, error) < 0)
        return -1;
    ed25519_sha512_sign(pair.der + sizeof der_opening, pair.secret, length, bytes, raw);
    *signature =
        (struct signature){digest_hex(pair.der, sizeof pair.der), base64_text(raw, sizeof raw)};
    return 0;
}

const char *signer_public_key(struct error *error)
{
    struct key_pair pair;

    if (load(&pair, error) < 0)
        return NULL;
    return arena_format("-----BEGIN PUBLIC KEY-----\n%s\n-----END PUBLIC KEY-----\n",
                        base64_text(pair.der, sizeof pair.der));
}
