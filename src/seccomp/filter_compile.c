/*
 * Runs at build time: `filter-compile ARCH FILE` writes the seccomp programs and the table of call
 * names as C. Compiling them at each start would cost more than the rest of the start.
 */
#include "proxy_calls.h"
#include "step_calls.h"

#include <errno.h>
#include <linux/filter.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum {
    MOST_CALLS = 1024,
};

static uint32_t architecture;

static scmp_filter_ctx new_filter(uint32_t otherwise)
{
    scmp_filter_ctx filter = seccomp_init(otherwise);

    if (!filter || seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) < 0 ||
        seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2) < 0 ||
        seccomp_arch_remove(filter, SCMP_ARCH_NATIVE) < 0 ||
        seccomp_arch_add(filter, architecture) < 0)
        return NULL;
    return filter;
}

/* The answers that the step's filter can give, in the order in which they end its program. */
enum answer {
    UNKNOWN,
    ALLOWED,
    REFUSED,
    FOREIGN,
    ANSWERS,
};

/* Call numbers from `first` up to the next run's, which all get the same answer. */
struct run {
    uint32_t first;
    enum answer answer;
};

static void mark_calls(enum answer *answers, enum answer answer, const char *const *lines,
                       size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char line[128], *rest = line;
        snprintf(line, sizeof line, "%s", lines[i]);
        for (const char *name; (name = strsep(&rest, " "));) {
            int number = seccomp_syscall_resolve_name_arch(architecture, name);
            if (number >= 0 && number < MOST_CALLS)
                answers[number] = answer;
        }
    }
}

static int write_filter(FILE *out, const char *name, scmp_filter_ctx filter)
{
    FILE *raw = tmpfile();
    struct sock_filter op;

    if (!raw)
        return -1;
    int exported = seccomp_export_bpf(filter, fileno(raw));
    rewind(raw);
    fprintf(out, "const struct sock_filter %s[] = {\n", name);
    while (fread(&op, sizeof op, 1, raw) == 1)
        fprintf(out, "{%u, %u, %u, %uU},\n", op.code, op.jt, op.jf, op.k);
    fprintf(out, "};\nconst size_t %s_length = sizeof %s / sizeof *%s;\n", name, name, name);
    fclose(raw);
    seccomp_release(filter);
    return exported;
}

/* A binary search of the runs, one instruction for each boundary. `left` more come before the
 * answers. */
static void write_search(FILE *out, const struct run *runs, size_t count, size_t left)
{
    size_t low = count / 2, high = count - low;

    if (count < 2)
        return;
    fprintf(out, "{%u, %zu, %zu, %uU},\n", BPF_JMP | BPF_JGE | BPF_K,
            high > 1 ? low - 1 : left - 1 + runs[low].answer,
            low > 1 ? 0 : left - 1 + runs[0].answer, runs[low].first);
    write_search(out, runs, low, left - 1);
    write_search(out, runs + low, high, left - low);
}

/*
 * The kernel compiles a filter at each start, at about a microsecond an instruction. libseccomp
 * spends one on each call, so this one is laid out by runs of numbers. A jump too long for its byte
 * stops the build. The architecture has been checked before it is reached.
 */
static void write_step_filter(FILE *out)
{
    static const uint32_t actions[ANSWERS] = {
        [UNKNOWN] = SCMP_ACT_ERRNO(ENOSYS),
        [ALLOWED] = SCMP_ACT_ALLOW,
        [REFUSED] = SCMP_ACT_ERRNO(EPERM),
        [FOREIGN] = SCMP_ACT_KILL_PROCESS,
    };
    enum answer answers[MOST_CALLS + 1] = {0};
    struct run runs[MOST_CALLS + 3];
    size_t count = 0;

    mark_calls(answers, ALLOWED, step_allowed, COUNT(step_allowed));
    mark_calls(answers, REFUSED, step_refused, COUNT(step_refused));
    for (uint32_t number = 0; number <= MOST_CALLS; number++)
        if (!count || runs[count - 1].answer != answers[number])
            runs[count++] = (struct run){number, answers[number]};
    /* x32 shares x86-64's architecture and sets a bit. -1 is how a tracer skips a call. */
    runs[count++] = (struct run){0x40000000, FOREIGN};
    runs[count++] = (struct run){UINT32_MAX, UNKNOWN};

    fprintf(out, "const struct sock_filter step_filter[] = {\n{%u, 0, 0, 0},\n",
            BPF_LD | BPF_W | BPF_ABS);
    write_search(out, runs, count, count - 1);
    for (size_t i = 0; i < ANSWERS; i++)
        fprintf(out, "{%u, 0, 0, %uU},\n", BPF_RET | BPF_K, actions[i]);
    fprintf(out, "};\nconst size_t step_filter_length = %zu;\n", count + ANSWERS);
}

static int write_helper_filter(FILE *out, const char *title, const char *const *allowed,
                               size_t count, const struct call_rule *rule, uint32_t otherwise)
{
    scmp_filter_ctx filter = new_filter(otherwise);
    enum answer answers[MOST_CALLS] = {0};

    if (!filter)
        return -1;
    mark_calls(answers, ALLOWED, allowed, count);
    for (int number = 0; number < MOST_CALLS; number++) {
        char *name =
            answers[number] ? seccomp_syscall_resolve_num_arch(architecture, number) : NULL;
        int added =
            name ? seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), 0)
                 : 0;
        free(name);
        if (added < 0)
            return -1;
    }
    for (; rule->name; rule++) {
        struct scmp_arg_cmp test = {rule->argument, SCMP_CMP_MASKED_EQ, rule->mask, rule->value};
        int call = seccomp_syscall_resolve_name(rule->name);
        if (seccomp_syscall_resolve_name_arch(architecture, rule->name) >= 0 &&
            seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call, 1, &test) < 0)
            return -1;
    }
    return write_filter(out, title, filter);
}

/* Arrays rather than pointers, so that the loader has nothing to relocate. */
static void write_names(FILE *out)
{
    fputs("const struct syscall_name syscall_names[] = {\n", out);
    for (int number = 0; number < MOST_CALLS; number++) {
        char *name = seccomp_syscall_resolve_num_arch(architecture, number);
        if (name)
            fprintf(out, "{\"%s\", %d},\n", name, number);
        free(name);
    }
    fputs("};\nconst size_t syscall_name_count = sizeof syscall_names / sizeof *syscall_names;\n",
          out);
}

int main(int argc, char **argv)
{
    architecture = argc == 3 ? seccomp_arch_resolve_name(argv[1]) : 0;
    FILE *out = architecture ? fopen(argv[2], "w") : NULL;

    if (!out) {
        fputs("usage: filter-compile ARCH FILE\n", stderr);
        return 1;
    }
    fputs("#include \"util/syscall_names.h\"\n#include \"seccomp/filters.h\"\n", out);
    fprintf(out, "const uint32_t filter_architecture = %uU;\n", architecture);
    write_names(out);
    write_step_filter(out);
#define WRITE_HELPER(name, ...) \
    write_helper_filter(out, #name "_filter", name##_allowed, COUNT(name##_allowed), __VA_ARGS__)
    int failed = WRITE_HELPER(proxy, sending_rules, SCMP_ACT_KILL_PROCESS);
    failed |= WRITE_HELPER(tls, sending_rules, SCMP_ACT_KILL_PROCESS);
    failed |= WRITE_HELPER(netns, sending_rules, SCMP_ACT_KILL_PROCESS);
    failed |= WRITE_HELPER(resolver, resolver_rules, SCMP_ACT_ERRNO(ENOSYS));
    if (failed || fclose(out) != 0) {
        fputs("filter-compile: libseccomp refused a rule, or the file cannot be written\n", stderr);
        return 1;
    }
    return 0;
}
