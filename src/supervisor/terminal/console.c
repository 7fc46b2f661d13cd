#include "supervisor/terminal/console.h"

#include "util/cleanup.h"
#include "util/fd.h"
#include "util/say.h"

#include <string.h>
#include <unistd.h>

/* A control character that Linux keeps and never uses. By it one sbx knows another's raw mode. */
enum {
    MARK_INDEX = 18,
    MARK = 's',
};

bool modes_equal(const struct termios *one, const struct termios *other)
{
    return one->c_iflag == other->c_iflag && one->c_oflag == other->c_oflag &&
           one->c_lflag == other->c_lflag && memcmp(one->c_cc, other->c_cc, NCCS) == 0;
}

static bool is_marked(const struct termios *modes)
{
    return modes->c_cc[MARK_INDEX] == MARK && !(modes->c_oflag & OPOST);
}

bool console_in_foreground(const struct console *console)
{
    pid_t group = console->controlling ? tcgetpgrp(console->fd) : -1;

    return group < 0 || group == getpgrp();
}

/* O_NONBLOCK on the caller's open file would reach its shell, so the terminal is opened anew. */
static int reopen(struct console *console, int fd, bool writable)
{
    const int how = O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int access = !console->readable ? O_WRONLY : writable ? O_RDWR : O_RDONLY;
    int own = -1;

    console->controlling = tcgetsid(fd) >= 0;
    if (console->controlling && (own = open("/dev/tty", O_RDWR | how)) >= 0) {
        console->readable = true;
        return own;
    }
    own = open(fd_path(fd).text, access | how);
    /* Another user's, as after su. It blocks, so it is polled before each use. */
    return own >= 0 ? own : fcntl(fd, F_DUPFD_CLOEXEC, 3);
}

static int find_descriptors(struct console *console, struct exec_spec *exec, struct error *error)
{
    unsigned first_device = 0, device, number;
    int first = -1, best = -1;

    list_each (descriptor, &exec->descriptors) {
        const int fd = descriptor->source;
        /* The master of a PTY is the far end of some terminal, and passes as a pipe does. */
        if (ioctl(fd, TIOCGDEV, &device) < 0 || ioctl(fd, TIOCGPTN, &number) == 0)
            continue;
        if (first >= 0 && device != first_device)
            return fail(error,
                        "descriptors %d and %d are different terminals, and a step has only one "
                        "(pass the other through a pipe and cat)",
                        first, fd);
        first = first < 0 ? fd : first;
        first_device = device;
        descriptor->via = VIA_TERMINAL;
        int access = fcntl(fd, F_GETFL) & O_ACCMODE;
        console->readable |= access != O_WRONLY;
        if (access == O_RDWR || (access == O_WRONLY && best < 0))
            best = fd;
        if (fd <= STDERR_FILENO)
            console->on_stream[fd] = true;
    }
    if (first >= 0 && (console->fd = reopen(console, best < 0 ? first : best, best >= 0)) < 0)
        return fail_errno(error, "cannot open the terminal");
    return 0;
}

/* For when the terminal's present modes are some other program's. */
static void make_ordinary(struct termios *modes)
{
    modes->c_iflag |= ICRNL | IXON;
    modes->c_iflag &= ~(tcflag_t)(INLCR | IGNCR);
    modes->c_oflag |= OPOST | ONLCR;
    modes->c_lflag |= ICANON | ISIG | IEXTEN | ECHO | ECHOE | ECHOK;
    modes->c_cc[MARK_INDEX] = 0;
}

int console_find(struct console *console, struct exec_spec *exec, struct error *error)
{
    struct exec_options *pty = &exec->options;

    *console = (struct console){.fd = -1};
    if (find_descriptors(console, exec, error) < 0)
        return -1;
    if (console->fd < 0) {
        console->fd = open("/dev/tty", O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        console->controlling = console->readable = console->fd >= 0;
    }
    if (console->fd < 0)
        return 0;
    if (tcgetattr(console->fd, &pty->modes) < 0 || ioctl(console->fd, TIOCGWINSZ, &pty->size) < 0)
        return fail_errno(error, "cannot read the terminal's modes");
    if (is_marked(&pty->modes) || !console_in_foreground(console))
        make_ordinary(&pty->modes);
    pty->has_terminal = true;
    return 0;
}

/* Modes that someone else has set since, a shell after it saw sbx die for one, are left alone. */
static void restore(int fd, const struct termios *saved)
{
    struct termios now;

    if (tcgetattr(fd, &now) == 0 && is_marked(&now))
        tcsetattr(fd, TCSANOW, saved);
}

static void restore_after_kill(void *context)
{
    const struct console *console = context;

    /* A question may have stopped the output (prompt.c). This undoes no Ctrl-S. */
    tcflow(console->fd, TCOON);
    restore(console->fd, &console->saved);
}

/* Fails while another sbx has made the terminal raw. */
static bool save_modes(struct console *console)
{
    const struct cleanup_entry entry = {restore_after_kill, .context = console,
                                        .fds = {console->fd}};
    struct termios now;

    if (tcgetattr(console->fd, &now) < 0 || is_marked(&now))
        return false;
    bool is_known = console->has_cleanup && modes_equal(&now, &console->saved);
    console->saved = now;
    if (!is_known)
        console->has_cleanup = cleanup_set(CLEANUP_TERMINAL, &entry) == 0;
    return true;
}

bool console_make_raw(struct console *console, const struct termios *keys)
{
    static const int signal_keys[] = {VINTR, VQUIT, VSUSP};

    if (!console->is_raw && !save_modes(console))
        return false;
    struct termios raw = console->saved;
    cfmakeraw(&raw);
    raw.c_cflag = console->saved.c_cflag;
    raw.c_cc[MARK_INDEX] = MARK;
    if (keys && keys->c_lflag & console->saved.c_lflag & ISIG) {
        raw.c_lflag |= ISIG;
        /* Were the choice the step's, the terminal's answer to a query could signal the caller. */
        for (size_t i = 0; i < COUNT(signal_keys); i++)
            if (raw.c_cc[signal_keys[i]] != keys->c_cc[signal_keys[i]])
                raw.c_cc[signal_keys[i]] = _POSIX_VDISABLE;
    }
    if (console->is_raw && modes_equal(&raw, &console->raw))
        return true;
    if (tcsetattr(console->fd, TCSANOW, &raw) < 0)
        return console->is_raw;
    console->raw = raw;
    console->is_raw = true;
    say_set_raw(console->on_stream[STDERR_FILENO]);
    return true;
}

void console_restore(struct console *console)
{
    if (!console->is_raw)
        return;
    restore(console->fd, &console->saved);
    console->is_raw = false;
    say_set_raw(false);
}

void console_close(struct console *console)
{
    console_restore(console);
    cleanup_withdraw(CLEANUP_TERMINAL);
    fd_close(&console->fd);
}
