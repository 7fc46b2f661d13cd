/* sbx runs a command in a sandbox. This file only chooses what the process is to be. */
#include "cli/verbs.h"
#include "net/helper.h"
#include "util/say.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* These words are verbs as the first argument, and no others ever will be. */
const struct verb *const verbs[] = {
    &verb_run,   &verb_policy, &verb_box, &verb_audit, &verb_undo,
    &verb_setup, &verb_doctor, &verb_mcp, &verb_help,  NULL,
};

/*
 * A file opened later must not land on 0, 1 or 2 and be taken for a stream. The stand-in closes on
 * exec, so the command finds the stream closed, as its caller left it.
 */
static int fill_closed_streams(struct error *error)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR | O_CLOEXEC) != fd)
            return fail_errno(error, "cannot open /dev/null for the closed descriptor %d", fd);
    return 0;
}

/* Whatever name the build gave sbx, its shell has that name and -sh. */
static bool is_shell(const char *name)
{
    const char *suffix = strrchr(name, '-');

    return suffix && strcmp(suffix, "-sh") == 0;
}

static int dispatch(int argc, char **argv)
{
    if (argc > 0 && is_shell(argv[0]))
        return shell_main(argc, argv);
    if (argc > 0 && strcmp(argv[0], NETPROXY_ROLE) == 0)
        return netproxy_main();
    if (argc > 0 && strcmp(argv[0], TLS_WORKER_ROLE) == 0)
        return tls_worker_main();
    if (argc > 0 && strcmp(argv[0], RESOLVER_ROLE) == 0)
        return resolver_main();
    const struct verb *verb = argc > 1 ? verb_named(argv[1]) : NULL;
    return verb ? verb_call(verb, argc - 1, argv + 1) : verb_call(&verb_run, argc, argv);
}

int main(int argc, char **argv)
{
    struct error error;
    int code = fill_closed_streams(&error) < 0 ? verb_refuse(&error) : dispatch(argc, argv);

    say_flush();
    return code;
}
