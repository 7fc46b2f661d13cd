/* sbx audit verify, attest and key. */
#include "audit/attest.h"
#include "audit/signer.h"
#include "audit/verify.h"
#include "cli/audit.h"
#include "util/say.h"

#include <inttypes.h>

int audit_verify(const struct options *options, struct error *error)
{
    struct chain_walk walk = {0};
    LOG_SERIES(series);

    if (series_open(options->words[0], &series, error) < 0)
        return -1;
    int fault = verify_series(&series, &walk, error);
    if (fault == EXIT_NO)
        verb_print("broken: %s", error->text);
    else if (!fault && !walk.last)
        verb_print("whole: no events");
    else if (!fault)
        verb_print("whole: events %" PRIu64 " to %" PRIu64 " in %zu file%s, head %s", walk.first,
                   walk.last, walk.files, walk.files == 1 ? "" : "s", walk.hash);
    return fault;
}

int audit_attest(const struct options *options, struct error *error)
{
    struct found_step step;
    json_t *envelope = NULL;
    LOG_SERIES(series);

    if (series_open(options->words[0], &series, error) < 0 ||
        series_find_step(&series, options->log.step, NULL, &step, error) < 0)
        return -1;
    int fault = attest_step(&series, step.id, &envelope, error);
    if (fault == EXIT_NO)
        say_error("nothing is signed, since the log is broken: %s", error->text);
    return fault ?: verb_print_json(envelope, error);
}

int audit_key(const struct options *options, struct error *error)
{
    const char *key = signer_public_key(error);

    (void)options;
    if (!key)
        return -1;
    fputs(key, stdout);
    return 0;
}
