#include "audit/attest.h"

#include "audit/verify.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/folders.h"
#include "util/path.h"

#include <errno.h>
#include <nettle/eddsa.h>
#include <stdlib.h>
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

/* The user's key is made when it is first wanted. */
static int load_key(struct key_pair *pair, struct error *error)
{
    const char *folder = path_join(folder_state(), "audit/keys/1");
    const char *path = path_join(folder, "ed25519");
    OWNED_FD lock = folder_make(folder) < 0 ? -1 : folder_lock(folder, LOCK_EX);
    BUFFER(stored, 2 * sizeof pair->secret);

    if (lock < 0)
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

const char *attest_public_key(struct error *error)
{
    struct key_pair pair;

    if (load_key(&pair, error) < 0)
        return NULL;
    return arena_format("-----BEGIN PUBLIC KEY-----\n%s\n-----END PUBLIC KEY-----\n",
                        base64_text(pair.der, sizeof pair.der));
}

#define PAYLOAD_TYPE "application/vnd.in-toto+json"

struct step_events {
    struct chain_walk walk;
    const char *step;
    json_t *start, *end;
    char end_hash[DIGEST_HEX_SIZE];
};

static void step_events_free(struct step_events *found)
{
    json_decref(found->start);
    json_decref(found->end);
}

/* In the pass that verifies, so that nothing can change between the check and the reading. */
static void note_line(struct chain_walk *walk, const struct log_lines *line)
{
    struct step_events *found = OWNER_OF(walk, struct step_events, walk);

    if (strcmp(line->step, found->step) != 0)
        return;
    if (!found->start && strcmp(line->event, "start") == 0)
        found->start = log_line_json(line);
    if (!found->end && strcmp(line->event, "end") == 0) {
        found->end = log_line_json(line);
        memcpy(found->end_hash, walk->hash, sizeof found->end_hash);
    }
}

static json_t *statement_of(const struct step_events *found)
{
    const struct chain_walk *head = &found->walk;
    json_t *start = found->start, *end = found->end;
    json_t *predicate =
        json_pack("{ss sO? sO? s{sO? sO?} so s{ss sI ss}}", "step", found->step, "started",
                  json_object_get(start, "time"), "ended", json_object_get(end, "time"), "policy",
                  "sha256", json_object_get(start, "policy"), "rules",
                  json_object_get(start, "rules"), "result", log_event_members(end), "log", "id",
                  head->id, "seq", (json_int_t)head->last, "sha256", head->hash);
    json_auto_t *rest = log_event_members(start);

    json_object_del(rest, "rules");
    json_object_update_missing(predicate, rest);
    return json_pack("{ss s[{ss s{ss}}] ss so}", "_type", "https://in-toto.io/Statement/v1",
                     "subject", "name", found->step, "digest", "sha256", found->end_hash,
                     "predicateType", "urn:sbx:step:1", "predicate", predicate);
}

int attest_step(const struct log_files *log, const char *step, json_t **envelope,
                struct error *error)
{
    __attribute__((cleanup(step_events_free))) struct step_events found = {.walk.visit = note_line,
                                                                           .step = step};
    uint8_t signature[ED25519_SIGNATURE_SIZE];
    struct key_pair pair;
    int fault = verify_log(log, &found.walk, error);

    if (fault)
        return fault;
    if (!found.start)
        return fail(error, "the start of step %s has been rotated out of the log", step);
    if (!found.end)
        return fail(
            error,
            "step %s has no end: it still runs, or its sbx was killed (name another with --step)",
            step);

    json_auto_t *statement = statement_of(&found);
    char *dumped = json_dumps(statement, JSON_COMPACT | JSON_ENSURE_ASCII);
    const char *payload = dumped ? arena_format("%s\n", dumped) : NULL;
    free(dumped);
    if (!payload)
        return fail(error, "cannot build the statement: out of memory");
    const char *message = arena_format("DSSEv1 %zu %s %zu %s", strlen(PAYLOAD_TYPE), PAYLOAD_TYPE,
                                       strlen(payload), payload);
    if (load_key(&pair, error) < 0)
        return -1;
    ed25519_sha512_sign(pair.der + sizeof der_opening, pair.secret, strlen(message),
                        (const uint8_t *)message, signature);
    *envelope = json_pack("{ss ss s[{ss ss}]}", "payloadType", PAYLOAD_TYPE, "payload",
                          base64_text(payload, strlen(payload)), "signatures", "keyid",
                          digest_hex(pair.der, sizeof pair.der), "sig",
                          base64_text(signature, sizeof signature));
    return 0;
}
