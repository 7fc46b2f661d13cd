/* sbx box stats. */
#include "cli/verbs.h"
#include "supervisor/box/client.h"
#include "supervisor/limits.h"

#include <errno.h>

/* Gives the box's state, or NULL. */
static const char *read_usage(const struct box *box, struct live_usage *usage, struct error *error)
{
    struct disk_count count;
    struct disk_use disk;

    if (live_usage_ask(box, usage, error) == 0)
        return usage->is_paused ? "paused" : "running";
    if (error->code != ESRCH)
        return NULL;
    *usage = (struct live_usage){.before = box_usage_read(box)};
    if (box_limits_read(box, &usage->enforcement.limits, error) < 0)
        return NULL;
    if (disk_count_begin(&count, box, &usage->before.disk, NULL) < 0 ||
        disk_count_end(&count, &disk) < 0) {
        error_set_errno(error, "cannot measure the files of box %s", box->name);
        return NULL;
    }
    usage->disk = disk.bytes;
    return "stopped";
}

struct figure {
    const char *member;
    enum limit_kind kind;
    uint64_t used;
    const uint64_t *before; /* for one that starts afresh each time the box goes live; else NULL */
};

static const char *amount(enum limit_kind kind, uint64_t value)
{
    static const char units[] = "KMGT";
    double scaled = (double)value / 1024;
    size_t unit = 0;

    if (kind == LIMIT_CPU)
        return arena_format("%.1fs", (double)value / 1000);
    if (kind == LIMIT_PROCESSES || value < 1024)
        return arena_format("%ju", (uintmax_t)value);
    for (; scaled >= 1024 && units[unit + 1]; unit++)
        scaled /= 1024;
    return arena_format("%.1f%c", scaled, units[unit]);
}

static void print_figure(const struct figure *figure, const struct box_enforcement *enforcement)
{
    const enum limit_kind kind = figure->kind;
    const uint64_t limit = enforcement->limits.values[kind];
    const char *note =
        limit && kind == LIMIT_DISK && figure->used > limit ? "  over its limit" : "";

    if (figure->before)
        note = arena_format("  %8s", amount(kind, *figure->before + figure->used));
    verb_print("%-9s  %8s  %8s%s", limit_key(kind),
               kind == LIMIT_CORES ? "-" : amount(kind, figure->used),
               limit ? limit_value_text(kind, limit) : "-", note);
}

static json_t *figure_json(const struct figure *figure, const struct box_enforcement *enforcement)
{
    const uint64_t limit = enforcement->limits.values[figure->kind];
    const bool is_cores = figure->kind == LIMIT_CORES;
    json_t *value = !limit     ? NULL
                    : is_cores ? json_real((double)limit / 1000)
                               : json_integer((json_int_t)limit);
    json_t *object = json_pack("{so? ss?}", "limit", value, "enforced",
                               enforcer_name(enforcement->by[figure->kind]));

    if (!is_cores)
        json_object_set_new(object, "used", json_integer((json_int_t)figure->used));
    if (figure->before) {
        const uint64_t total = *figure->before + figure->used;
        json_object_set_new(object, "total", json_integer((json_int_t)total));
    }
    return object;
}

int box_stats(const struct options *options, struct error *error)
{
    struct live_usage usage;
    struct box box;

    if (box_find_named(options, &box, error) < 0)
        return -1;
    const char *state = read_usage(&box, &usage, error);
    if (!state)
        return -1;
    const struct figure figures[] = {
        {"processes", LIMIT_PROCESSES, usage.processes, NULL},
        {"memory", LIMIT_MEMORY, usage.memory, NULL},
        {"cpu_ms", LIMIT_CPU, usage.cpu_ms, &usage.before.cpu_ms},
        {"cores", LIMIT_CORES, 0, NULL},
        {"disk", LIMIT_DISK, usage.disk, NULL},
        {"uploaded", LIMIT_UPLOAD, usage.uploaded, &usage.before.uploaded},
        {"downloaded", LIMIT_DOWNLOAD, usage.downloaded, &usage.before.downloaded},
    };
    if (options->json) {
        json_t *object = json_pack("{si ss ss}", "version", 1, "box", box.name, "state", state);
        array_each (figure, figures, COUNT(figures))
            json_object_set_new(object, figure->member, figure_json(figure, &usage.enforcement));
        return verb_print_json(object, error);
    }
    verb_print("box %s is %s", box.name, state);
    verb_print("%-9s  %8s  %8s  %8s", "", "USED", "LIMIT", "TOTAL");
    array_each (figure, figures, COUNT(figures))
        print_figure(figure, &usage.enforcement);
    return 0;
}
