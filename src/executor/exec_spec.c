#include "executor/exec_spec.h"

static void pack_filter(struct buffer *out, const struct sock_fprog *filter)
{
    pack_bytes(out, filter->filter, filter->len * sizeof *filter->filter);
}

void exec_spec_pack(const struct exec_spec *exec, struct buffer *out)
{
    pack_words(out, exec->argv);
    pack_words(out, exec->environment);
    pack_string(out, exec->folder);
    pack_list(out, &exec->descriptors);
    pack_list(out, &exec->limits);
    pack_list(out, &exec->groups);
    pack_list(out, &exec->programs);
    list_each (program, &exec->programs)
        pack_string(out, program->path);
    pack_bytes(out, exec->caller, exec->caller ? sizeof *exec->caller : 0);
    pack_bytes(out, exec->cpus, exec->cpus_size);
    pack_filter(out, &exec->trap_filter);
    pack_filter(out, &exec->trapped.setid);
    pack_filter(out, &exec->trapped.main);
    pack_filter(out, &exec->untrapped.setid);
    pack_filter(out, &exec->untrapped.main);
    pack_value(out, exec->options);
}

static struct sock_fprog unpack_filter(struct unpack *in)
{
    size_t length;
    struct sock_filter *instructions = unpack_array(in, sizeof *instructions, &length);

    in->is_short |= length > BPF_MAXINSNS;
    return (struct sock_fprog){(unsigned short)length, instructions};
}

static const char *unpack_path(struct unpack *in)
{
    const char *path = unpack_string(in);

    in->is_short |= !path;
    return arena_string(path ?: "");
}

static bool is_sound(const struct exec_spec *exec)
{
    list_each (descriptor, &exec->descriptors)
        if (descriptor->number < 0 || descriptor->stream > exec->descriptors.count)
            return false;
    list_each (program, &exec->programs)
        if (program->list >= exec->programs.count)
            return false;
    /* No command runs without a main filter. */
    return exec->argv[0] && (exec->trap_filter.len ? exec->trapped : exec->untrapped).main.len;
}

bool exec_spec_parse(struct unpack in, struct exec_spec *exec)
{
    size_t callers;

    exec->argv = unpack_words(&in);
    exec->environment = unpack_words(&in);
    exec->folder = unpack_path(&in);
    unpack_list(&in, &exec->descriptors);
    unpack_list(&in, &exec->limits);
    unpack_list(&in, &exec->groups);
    unpack_list(&in, &exec->programs);
    list_each (program, &exec->programs)
        program->path = unpack_path(&in);
    struct caller_state *caller = unpack_array(&in, sizeof *caller, &callers);
    exec->caller = callers ? caller : NULL;
    exec->cpus = unpack_array(&in, 1, &exec->cpus_size);
    exec->trap_filter = unpack_filter(&in);
    exec->trapped.setid = unpack_filter(&in);
    exec->trapped.main = unpack_filter(&in);
    exec->untrapped.setid = unpack_filter(&in);
    exec->untrapped.main = unpack_filter(&in);
    unpack_value(&in, exec->options);
    return !in.is_short && !in.left && is_sound(exec);
}
