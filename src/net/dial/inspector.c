#include "net/dial/inspector.h"

#include "audit/log.h"
#include "net/dial/inspection.h"
#include "net/ipc.h"
#include "net/sockets.h"
#include "net/tls/messages.h"
#include "net/vault.h"
#include "util/escape.h"
#include "util/fd.h"
#include "util/pack.h"
#include "util/say.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKER_GONE "TLS inspection has died, and hosts with secrets or request rules stay shut"

enum {
    MOST_NOTICES = 20,
    TIMEOUT_MS = 5000,
    SOCKET_ROOM = 1 << 20,
    BY_PIDFD = 3, /* P_PIDFD, which older C libraries lack */
};

_Static_assert(sizeof(struct tls_report) <= IPC_MESSAGE_MAX, "a report must fit a message");

static struct {
    struct ipc worker;
    struct denials *denials;
    struct secret served; /* with the hosts of all secrets and logins */
    struct secret logins; /* with those of the logins alone */
    int standby;          /* a pidfd of the process that start_standby() made, or -1 */
    string_list names;
    struct buffer refresh; /* the pieces so far */
    void (*take_refresh)(void *owner, const struct refresh *refresh);
    void *owner;
    struct timer timeout;
    bool is_running, was_used, is_finishing;
    size_t notices;
    char last_notice[sizeof(struct tls_report){0}.why];
} self = {.standby = -1};

static void end_process(int *process)
{
    if (*process < 0)
        return;
    syscall(SYS_pidfd_send_signal, *process, SIGKILL, NULL, 0);
    /* A box's worker is another's child. */
    waitid((idtype_t)BY_PIDFD, *process, &(siginfo_t){0}, WEXITED);
    fd_close(process);
}

static void send_order(int type)
{
    ipc_send(&self.worker, &(struct tls_order){.type = type}, sizeof(struct tls_order), -1);
}

static void end_worker(void)
{
    self.is_running = false;
    ipc_close(&self.worker);
    loop_cancel(&self.timeout);
    end_process(&inspection_fds[INSPECTION_PROCESS]);
    end_process(&self.standby);
    self.worker.loop->done |= self.is_finishing;
}

static void on_worker_gone(struct ipc *ipc)
{
    (void)ipc;
    if (!self.is_finishing)
        say_error(WORKER_GONE);
    end_worker();
}

static void log_request(const struct tls_report *report)
{
    if (!audit_wants(AUDIT_ROUTINE))
        return;
    json_t *secrets = json_array();
    for (size_t i = 0; i < self.names.count; i++)
        if (report->secrets >> i & 1)
            json_array_append_new(secrets, escape_json(self.names.items[i]));
    audit_event(AUDIT_ROUTINE, "request",
                json_pack("{so so so so so}", "method", escape_json(report->method), "target",
                          escape_json(report->target), "path", escape_json(report->what), "status",
                          report->status ? json_integer(report->status) : json_null(), "secrets",
                          secrets));
}

void inspector_on_refresh(void (*take)(void *owner, const struct refresh *refresh), void *owner)
{
    self.take_refresh = take;
    self.owner = owner;
}

static void take_piece(const struct tls_report *report)
{
    struct buffer *whole = &self.refresh;
    const char *parts[3];
    size_t count = 0;

    if (!report->piece_at)
        buffer_free(whole);
    whole->limit = REFRESH_MAX;
    if (report->piece_at != whole->length || report->piece_at >= report->whole_length)
        return;
    buffer_add(whole, report->what, MIN(report->whole_length - report->piece_at, REFRESH_PIECE));
    if (whole->length < report->whole_length)
        return;
    buffer_each_field (field, whole)
        parts[count++ % COUNT(parts)] = field;
    if (count == COUNT(parts) && self.take_refresh)
        self.take_refresh(self.owner, &(struct refresh){parts[0], parts[1], parts[2]});
    buffer_free(whole);
    /* A worker that exits with an order unread resets the channel, and its last reports are lost.
     */
    if (!self.is_finishing)
        send_order(TLS_SAVED);
}

static void on_report(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    struct tls_report *report = message;

    (void)ipc, (void)fds;
#define END(text) ((text)[sizeof(text) - 1] = '\0')
    END(report->method), END(report->target), END(report->what), END(report->why), END(report->fix);
    if (report->type == TLS_REQUEST) {
        log_request(report);
    } else if (report->type == TLS_REFRESH) {
        take_piece(report);
    } else if (report->type == TLS_DENIAL) {
        denial_record(self.denials, "request", report->what, *report->why ? report->why : NULL,
                      *report->fix ? report->fix : NULL);
    } else if (strcmp(self.last_notice, report->why) != 0 && self.notices++ < MOST_NOTICES) {
        say("%s", report->why);
        memcpy(self.last_notice, report->why, sizeof self.last_notice);
    }
}

static void on_report_to_standby(struct ipc *ipc, void *message, struct channel_fds *fds)
{
    const struct tls_report *report = message;

    (void)ipc, (void)fds;
    if (report->type == TLS_REFRESH)
        take_piece(report);
}

static void run_standby(int supervisor)
{
    const int channel = self.worker.watch.fd;
    struct loop loop;
    struct error error;

    setsid();
    prctl(PR_SET_NAME, "sbx-login", 0, 0, 0);
    fd_close_others(
        0, (int[]){STDERR_FILENO, supervisor, channel, inspection_fds[INSPECTION_PROCESS]}, 4);
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){supervisor, POLLIN, 0}, 1, -1));
    self.timeout = (struct timer){0};
    self.worker = (struct ipc){.loop = &loop,
                               .incoming_size = sizeof(struct tls_report),
                               .received = on_report_to_standby,
                               .broken = on_worker_gone};
    if (loop_open(&loop, &error) < 0 || ipc_open(&self.worker, channel) < 0)
        return;
    send_order(TLS_REPEAT);
    inspector_stop();
    say_flush();
}

/*
 * A refresh spends the host's token, so its answer must be saved even if this process is killed.
 * A copy of it waits for that, keeps the channel open, and then finishes in its place.
 */
static int start_standby(void)
{
    OWNED_FD supervisor = (int)syscall(SYS_pidfd_open, getpid(), 0);
    const pid_t pid = supervisor < 0 ? -1 : fork();

    if (pid == 0) {
        run_standby(supervisor);
        _exit(0);
    }
    if (pid > 0 && (self.standby = (int)syscall(SYS_pidfd_open, pid, 0)) < 0) {
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
    return self.standby;
}

bool inspector_wants(const struct target *target)
{
    return policy_secret_serves(&self.served, target);
}

const char *inspector_trouble(void)
{
    if (!self.worker.loop)
        return "nothing here can apply its request rules (run `sbx box stop`)";
    return self.is_running ? NULL : WORKER_GONE;
}

int inspector_insert(int server, const struct target *target, bool is_forward, const char *login)
{
    struct tls_order order = {.type = TLS_CLIENT,
                              .target = *target,
                              .peer = socket_peer(server).address,
                              .is_forward = is_forward,
                              .is_chained = login != NULL};
    int ends[2];

    self.was_used = true;
    const bool lacks_standby = self.standby < 0 && policy_secret_serves(&self.logins, target);
    if ((lacks_standby && start_standby() < 0) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
        fd_close(&server);
        return -1;
    }
    for (size_t i = 0; i < COUNT(ends); i++)
        setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_ROOM}, sizeof(int));
    snprintf(order.login, sizeof order.login, "%s", login ?: "");
    ipc_send(&self.worker, &order, sizeof order, ends[1]);
    order.type = TLS_SERVER;
    ipc_send(&self.worker, &order, sizeof order, server);
    return ends[0];
}

void inspector_set_rules(const struct network_rules *rules)
{
    if (!self.is_running)
        return;
    /* Without its file the order ends the worker, which is better than that the old rules stand. */
    ipc_send(&self.worker, &(struct tls_order){.type = TLS_RULES}, sizeof(struct tls_order),
             pack_seal(&(struct buffer){.data = (char *)rules->packed, .length = rules->length}));
    ipc_flush(&self.worker, TIMEOUT_MS);
}

void inspector_reset_notices(void)
{
    self.notices = 0;
    self.last_notice[0] = '\0';
}

static void on_timeout(struct timer *timer)
{
    (void)timer;
    end_worker();
}

void inspector_stop(void)
{
    struct loop *loop = self.worker.loop;
    struct error error;

    self.is_finishing = true;
    if (self.was_used && self.is_running) {
        send_order(TLS_FINISH);
        self.timeout.expired = on_timeout;
        loop_after(loop, &self.timeout, DRAIN_MS);
        loop->done = false;
        loop_run(loop, &error);
    }
    if (self.is_running)
        end_worker();
}

int inspector_open(struct loop *loop, struct denials *denials, struct error *error)
{
    if (inspection_fds[INSPECTION_CHANNEL] < 0)
        return 0;
    MAPPED_VAULT vault = vault_map(inspection_fds[INSPECTION_VAULT]);

    self.denials = denials;
    self.worker = (struct ipc){.loop = loop,
                               .incoming_size = sizeof(struct tls_report),
                               .received = on_report,
                               .broken = on_worker_gone};
    if (!vault || ipc_open(&self.worker, fd_take(&inspection_fds[INSPECTION_CHANNEL])) < 0)
        return fail_errno(error, "cannot set up TLS inspection");
    for (size_t i = 0; i < vault->secret_count; i++)
        list_push(&self.names, arena_string(vault->secrets[i].name));
    for (size_t i = 0; i < vault->host_count; i++) {
        if (vault->hosts[i].secret >= 0 || *vault->hosts[i].refresh)
            list_push(&self.served.hosts, vault->hosts[i].pattern);
        if (*vault->hosts[i].refresh)
            list_push(&self.logins.hosts, vault->hosts[i].pattern);
    }
    self.is_running = true;
    return 0;
}
