#include "audit/attest.h"

#include "audit/signer.h"
#include "audit/verify.h"
#include "util/arena.h"
#include "util/base64.h"

#include <stdlib.h>
#include <string.h>

#define PAYLOAD_TYPE "application/vnd.in-toto+json"

struct witness {
    struct chain_walk walk;
    const char *step;
    json_t *start, *end;
    char end_hash[DIGEST_HEX_SIZE];
};

static void witness_free(struct witness *witness)
{
    json_decref(witness->start);
    json_decref(witness->end);
}

/* In the pass that verifies, so that nothing can change between the check and the reading. */
static void note_line(struct chain_walk *walk, const struct log_lines *line)
{
    struct witness *witness = OWNER_OF(walk, struct witness, walk);

    if (strcmp(line->step, witness->step) != 0)
        return;
    if (!witness->start && strcmp(line->event, "start") == 0)
        witness->start = log_line_json(line);
    if (!witness->end && strcmp(line->event, "end") == 0) {
        witness->end = log_line_json(line);
        memcpy(witness->end_hash, walk->hash, sizeof witness->end_hash);
    }
}

static json_t *statement_of(const struct witness *witness)
{
    const struct chain_walk *head = &witness->walk;
    json_t *start = witness->start, *end = witness->end;
    json_t *predicate =
        json_pack("{ss sO? sO? s{sO? sO?} so s{ss sI ss}}", "step", witness->step, "started",
                  json_object_get(start, "time"), "ended", json_object_get(end, "time"), "policy",
                  "sha256", json_object_get(start, "policy"), "rules",
                  json_object_get(start, "rules"), "result", log_event_members(end), "log", "id",
                  head->id, "seq", (json_int_t)head->last, "sha256", head->hash);
    json_t *rest = log_event_members(start);

    json_object_del(rest, "rules");
    json_object_update_missing(predicate, rest);
    json_decref(rest);
    return json_pack("{ss s[{ss s{ss}}] ss so}", "_type", "https://in-toto.io/Statement/v1",
                     "subject", "name", witness->step, "digest", "sha256", witness->end_hash,
                     "predicateType", "urn:sbx:step:1", "predicate", predicate);
}

int attest_step(const struct log_series *series, const char *step, json_t **envelope,
                struct error *error)
{
    __attribute__((cleanup(witness_free))) struct witness witness = {.walk.visit = note_line,
                                                                     .step = step};
    struct signature signature;
    int fault = verify_series(series, &witness.walk, error);

    if (fault)
        return fault;
    if (!witness.start)
        return fail(error, "the start of step %s has been rotated out of the log", step);
    if (!witness.end)
        return fail(
            error,
            "step %s has no end: it still runs, or its sbx was killed (name another with --step)",
            step);

    json_t *statement = statement_of(&witness);
    char *dumped = json_dumps(statement, JSON_COMPACT | JSON_ENSURE_ASCII);
    const char *payload = dumped ? arena_format("%s\n", dumped) : NULL;
    json_decref(statement);
    free(dumped);
    if (!payload)
        return fail(error, "cannot build the statement: out of memory");
    const char *message = arena_format("DSSEv1 %zu %s %zu %s", strlen(PAYLOAD_TYPE), PAYLOAD_TYPE,
                                       strlen(payload), payload);
    if (signer_sign(message, strlen(message), &signature, error) < 0)
        return -1;
    *envelope = json_pack("{ss ss s[{ss ss}]}", "payloadType", PAYLOAD_TYPE, "payload",
                          base64_text(payload, strlen(payload)), "signatures", "keyid",
                          signature.key_id, "sig", signature.base64);
    return 0;
}
