/*
 * The TLS worker's process: the only one that has the CA's key and sends a secret. It reads all its
 * files before the step exists, and is under seccomp before it reads a byte from a step or a
 * server.
 */
#include "net/helper.h"
#include "net/ipc.h"
#include "net/rules.h"
#include "net/tls/authority.h"
#include "net/tls/session.h"
#include "seccomp/seccomp.h"
#include "util/fd.h"
#include "util/pack.h"
#include "util/remedy.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MOST_QUEUED = 4096, /* reports, while the supervisor is stopped */
    HEAP_SLACK = 4 << 20,
};

_Static_assert(sizeof(struct tls_order) <= IPC_MESSAGE_MAX, "an order must fit a message");

static struct worker worker;
static struct ipc supervisor;

static void report(const struct tls_report *message)
{
    if (supervisor.queued < MOST_QUEUED)
        ipc_send(&supervisor, message, sizeof *message, -1);
}

static int adopt_rules(int fd)
{
    static struct network_rules *rules;
    BUFFER(packed, NETWORK_RULES_MAX);
    struct unpack in;
    struct error error;

    network_rules_free(rules);
    if (unpack_open(fd, &packed, &in) < 0 ||
        !(rules = network_rules_unpack(&(struct network_update){.rules = in.at, .length = in.left},
                                       &error)))
        return -1;
    worker.policy = &rules->policy;
    sessions_recheck(&worker);
    return 0;
}

static void on_order(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    static int client = -1;
    const struct tls_order *order = message;
    OWNED_FD fd = fds->count ? fds->items[--fds->count] : -1;

    (void)ipc;
    if (order->type == TLS_CLIENT) {
        client = fd_take(&fd);
    } else if (order->type == TLS_SERVER) {
        session_open(&worker, order, fd_take(&client), fd_take(&fd));
    } else if (order->type == TLS_FINISH) {
        worker.is_finishing = true;
        sessions_recheck(&worker);
    } else if (order->type == TLS_SAVED) {
        refresh_note_saved();
    } else if (order->type == TLS_REPEAT) {
        refresh_repeat(&worker);
    } else if (adopt_rules(fd) < 0) {
        _exit(EXIT_ERROR);
    }
}

static int open_vault(struct error *error)
{
    static struct mask spellings[MOST_SECRETS * MASK_SPELLINGS];
    struct tls_order order;
    struct channel_fds fds;

    if (channel_receive(HELPER_CHANNEL, &order, sizeof order, &fds) <= 0 || !fds.count ||
        !(worker.vault = vault_map(fds.items[0])))
        return fail_errno(error, "cannot read the secrets");
    channel_close_fds(&fds);
    worker.masks.items = spellings;
    for (size_t i = 0; i < worker.vault->secret_count; i++) {
        worker.secrets[i] = vault_mask(&worker.vault->secrets[i]);
        size_t size = worker.secrets[i].length * MASK_ROOM;
        char *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room == MAP_FAILED || madvise(room, size, MADV_DONTDUMP) < 0)
            return fail_errno(error, "no room for the secrets");
        masks_add(&worker.masks, &worker.secrets[i], room);
    }
    return 0;
}

/* Returns the file with the CA's certificate, or -1. */
static int get_ready(struct error *error)
{
    BUFFER(pem, PACK_LIMIT);
    struct rlimit files;

    /* A box's worker outlives the sbx that started it. It ends with its channel. */
    if (helper_confine("sbx-tls") < 0 || prctl(PR_SET_PDEATHSIG, 0) < 0)
        return fail_errno(error, "cannot confine TLS inspection");
    getrlimit(RLIMIT_NOFILE, &files);
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) < 0)
        return fail_errno(error, "cannot confine TLS inspection");
    /* Or each request would map and unmap its buffers. */
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
    if (open_vault(error) < 0 || openssl_load(error) < 0)
        return -1;
    if (tls_socket_init(error) < 0 || authority_make(worker.vault, &pem, error) < 0)
        return -1;
    if (loop_open(&worker.loop, error) < 0)
        return -1;
    OWNED_FD certificate = pack_seal(&pem);
    if (certificate < 0)
        return fail_errno(error, "cannot hand over the CA's certificate");
    return seccomp_install(HELPER_FILTER(tls), error) < 0 ? -1 : fd_take(&certificate);
}

int tls_worker_main(void)
{
    struct error error = {0};
    int certificate = get_ready(&error);

    if (channel_send(HELPER_CHANNEL, &error, sizeof error,
                     &(struct channel_fds){{certificate}, certificate >= 0}) < 0 ||
        certificate < 0)
        _exit(EXIT_ERROR);
    fd_close(&certificate);
    tls_socket_load_anchors();
    remedy_address_model(getenv(REMEDY_VARIABLE));
    worker.report = report;
    supervisor = (struct ipc){
        .loop = &worker.loop, .incoming_size = sizeof(struct tls_order), .received = on_order};
    /* Not a return: exit handlers make calls that the filter forbids. */
    _exit(ipc_open(&supervisor, HELPER_CHANNEL) < 0 || loop_run(&worker.loop, &error) < 0
              ? EXIT_ERROR
              : 0);
}
