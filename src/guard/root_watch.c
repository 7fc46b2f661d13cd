#include "guard/root_watch.h"

#include "util/path.h"

#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

enum {
    START_MS = 50,
    /* So that a program which writes a file and then sets its mode finds it still there. */
    DELAY_MS = 2,
    /* After a scan. A step that keeps writing must not keep sbx busy. */
    PAUSE_MS = 20,
    PAUSE_FACTOR = 20,
    /* IN_MODIFY would come with each write. A writer either has closed the file or has it open. */
    EVENTS = IN_CREATE | IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE | IN_CLOSE_WRITE | IN_MOVE_SELF |
             IN_ONLYDIR | IN_DONT_FOLLOW,
};

struct watched_file {
    const char *path;
    int folder; /* the watch on its parent */
    enum {
        FILE_MOUNTED,
        FILE_RENAMED_ONTO, /* by the host, and nothing has happened to it since */
        FILE_EXPOSED,
    } state;
};

static int watch_parent(const struct root_watch *self, const char *path)
{
    return inotify_add_watch(self->events.fd, path_parent(path), EVENTS);
}

/* Returns whether the file has just lost its mount. */
static bool note_event(struct watched_file *file, const struct inotify_event *event)
{
    const bool was_mounted = file->state == FILE_MOUNTED;

    if (event->wd != file->folder && !(event->mask & IN_Q_OVERFLOW))
        return false;
    if (event->len && strcmp(event->name, path_name(file->path)) != 0)
        return false;
    if (was_mounted && event->mask & IN_CLOSE_WRITE)
        return false;
    file->state = was_mounted && event->mask & IN_MOVED_TO ? FILE_RENAMED_ONTO : FILE_EXPOSED;
    return was_mounted;
}

/* Returns whether a file has lost its mount. */
static bool read_events(struct root_watch *self)
{
    _Alignas(struct inotify_event) char events[16384];
    bool has_lost = false;
    ssize_t size = sizeof events;

    /* A read that leaves much room has emptied the queue. */
    while (size > (ssize_t)sizeof events / 2) {
        size = read(self->events.fd, events, sizeof events);
        self->has_events |= size > 0;
        for (const char *at = events; at < events + size;) {
            const struct inotify_event *event = (const void *)at;
            for (size_t i = 0; i < self->file_count; i++)
                has_lost |= note_event(&self->files[i], event);
            at += sizeof *event + event->len;
        }
    }
    return has_lost;
}

static enum replacement_origin origin_of(struct mount_watcher *watcher, const char *path)
{
    struct root_watch *self = OWNER_OF(watcher, struct root_watch, watcher);
    struct watched_file *file = NULL;

    for (size_t i = 0; !file && i < self->file_count; i++)
        if (strcmp(self->files[i].path, path) == 0)
            file = &self->files[i];
    if (!file)
        return REPLACED_AND_OPEN;
    read_events(self);
    const bool is_hosts = file->state == FILE_RENAMED_ONTO;
    if (self->is_over)
        return is_hosts ? REPLACED_BY_HOST : REPLACED_AND_OPEN;

    /* In this order: once it is mounted no writer can come, and one that leaves makes an event. */
    file->state = FILE_RENAMED_ONTO;
    bool is_remounted = self->remount(self) == 0 && scan_find_writer(path) <= 0;
    read_events(self);
    is_remounted &= file->state == FILE_RENAMED_ONTO && watch_parent(self, path) == file->folder;
    file->state = is_remounted ? FILE_MOUNTED : FILE_EXPOSED;
    if (!is_remounted)
        return REPLACED_AND_OPEN;
    return is_hosts ? REPLACED_BY_HOST : REPLACED_AND_REMOUNTED;
}

static void scan_is_due(struct timer *timer);

static void events_are_ready(struct watch *watch, uint32_t events)
{
    struct root_watch *self = OWNER_OF(watch, struct root_watch, events);
    ARENA_SCOPE;

    (void)events;
    if (read_events(self))
        self->remount(self);
    loop_watch(self->loop, watch, 0);
    self->timer.expired = scan_is_due;
    loop_after(self->loop, &self->timer, DELAY_MS);
}

/* A pause ends in another scan if there have been events, and otherwise in waiting for one. */
static void scan_is_due(struct timer *timer)
{
    struct root_watch *self = OWNER_OF(timer, struct root_watch, timer);
    const uint64_t began = clock_ms();
    const size_t held = self->scan->held.count;

    read_events(self);
    if (!self->has_events && !self->scan->must_repeat) {
        loop_watch(self->loop, &self->events, EPOLLIN);
        return;
    }
    self->has_events = false;
    self->scan_roots(self);
    /* Or a step could buy time for its next file with many that must be held. */
    const uint64_t cost = self->scan->held.count == held ? clock_ms() - began : 0;
    loop_after(self->loop, timer, PAUSE_MS + PAUSE_FACTOR * cost);
}

static void watch_mounted_files(struct root_watch *self)
{
    const struct baseline *baseline = self->scan->baseline;
    ARENA_SCOPE;

    self->files = calloc(baseline->items.count, sizeof *self->files);
    list_each (item, &baseline->items) {
        if (!self->files || item->kind != BASELINE_MOUNTED || !item->detail[0])
            continue;
        const int folder = watch_parent(self, item->path);
        const bool is_intact = strcmp(item->detail, inventory_identity(item->path) ?: "") == 0;
        if (folder >= 0)
            self->files[self->file_count++] =
                (struct watched_file){item->path, folder, is_intact ? FILE_MOUNTED : FILE_EXPOSED};
    }
}

/* Without inotify, whose descriptors are few, the periodic scan still finds everything. */
static void begin(struct timer *timer)
{
    struct root_watch *self = OWNER_OF(timer, struct root_watch, timer);

    self->events = (struct watch){inotify_init1(IN_NONBLOCK | IN_CLOEXEC), events_are_ready, 0};
    if (self->events.fd < 0)
        return;
    watch_mounted_files(self);
    self->watcher = (struct mount_watcher){origin_of, self->journal};
    self->scan->watcher = &self->watcher;
    self->has_events = true;
    timer->expired = scan_is_due;
    scan_is_due(timer);
}

void root_watch_start(struct root_watch *self, struct loop *loop)
{
    self->loop = loop;
    self->events.fd = -1;
    self->timer.expired = begin;
    loop_after(loop, &self->timer, START_MS);
}

void root_watch_add(struct root_watch *self, const string_list *folders)
{
    /* A folder may have changed between its scan and its watch, which has a new, higher number. */
    list_each (folder, folders) {
        const int number = inotify_add_watch(self->events.fd, *folder, EVENTS);
        self->has_events |= number > self->last_watch;
        self->last_watch = number > self->last_watch ? number : self->last_watch;
    }
}

void root_watch_stop(struct root_watch *self)
{
    loop_cancel(&self->timer);
    if (self->events.events)
        loop_watch(self->loop, &self->events, 0);
    self->is_over = true;
}
