/* What one process of sbx sends or leaves for another. The first byte says which kind it is. */
#include "box/stage/merge_base.h"
#include "fuzz.h"
#include "guard/journal.h"
#include "net/dial/dial.h"
#include "net/dial/dialer.h"
#include "net/dial/route.h"
#include "policy/load.h"
#include "util/pack.h"
#include "util/say.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Each item follows a byte that says how to read it. What was read whole packs to the same. */
static void read_pack(const struct buffer *bytes)
{
    struct unpack in = reader_of(bytes);
    BUFFER(again, PACK_LIMIT);

    while (in.left && !in.is_short) {
        uint8_t how;
        uint32_t number;
        size_t length;

        unpack_value(&in, how);
        pack_value(&again, how);
        if (how == 0) {
            const char *before = in.at, *text = unpack_string(&in);
            require(!text || text + strlen(text) < in.at);
            buffer_add(&again, before, in.at - before);
        } else if (how < 3) {
            const void *items =
                how == 1 ? unpack_bytes(&in, &length) : unpack_array(&in, 1, &length);
            pack_bytes(&again, items, length);
        } else {
            unpack_value(&in, number);
            pack_value(&again, number);
        }
    }
    require(in.is_short || (again.length == bytes->length &&
                            !memcmp(buffer_string(&again), buffer_string(bytes), again.length)));
}

static struct network_rules *unpack_rules(const struct buffer *bytes)
{
    struct network_update update;
    struct error error;

    return network_update_read(buffer_string(bytes), bytes->length, &update, &error) < 0
               ? NULL
               : network_rules_unpack(&update, &error);
}

static struct network_rules *carry(const struct policy *policy)
{
    BUFFER(packed, NETWORK_RULES_MAX);

    network_rules_pack(policy, &packed);
    return unpack_rules(&packed);
}

/* Rules mean the same after they have crossed to a box. */
static void read_rules(const struct buffer *bytes)
{
    struct network_rules *first = unpack_rules(bytes);
    struct network_rules *second = first ? carry(&first->policy) : NULL;

    require(!first ||
            (second && network_digest(&first->policy) == network_digest(&second->policy)));
    network_rules_free(first);
    network_rules_free(second);
}

/* These take the place of the network at link time, so that the dialer reaches nothing. */
static struct name_result resolved = {.addresses.count = 1};
static unsigned answers;

int route_is_local(int *netlink, const struct address *address)
{
    *netlink = -1;
    return address->bytes[15] == 1;
}

int lookup_start(struct lookups *lookups, struct lookup *lookup, const char *name)
{
    (void)lookups;
    require(strcmp(name, "deny.a.example") != 0 && strstr(name, "a.example"));
    lookup->done(lookup, &resolved);
    return 0;
}

int lookups_stop(struct lookups *lookups)
{
    (void)lookups;
    return 0;
}

void dial_start(struct dial *dial)
{
    for (size_t i = 0; i < dial->addresses.count; i++)
        require(address_classify(&dial->addresses.items[i]).reach != REACH_GUARDED);
    dial->done(dial, -1, ECONNREFUSED);
}

void dial_cancel(struct dial *dial)
{
    (void)dial;
}

static void on_answer(struct dialer *dialer, const struct answer *answer, int fd)
{
    (void)dialer;
    require(fd < 0 && answer->id == 7 && memchr(answer->text, '\0', sizeof answer->text));
    answers++;
}

static bool swallow(enum verbosity level, const char *line)
{
    (void)level;
    return line;
}

/* Only an allowed name is looked up, no guarded address is dialled, and one answer comes. */
static void read_question(const struct buffer *bytes)
{
    static const char *const hosts[] = {"deny.a.example:*", "a.example", "*.a.example:*",
                                        "192.0.2.0/24"};
    struct unpack in = reader_of(bytes);
    struct question question = {.id = 7};
    struct policy policy = {.upstream = ""};
    struct denials denials = {0};
    struct error error;
    uint8_t type;

    unpack_value(&in, type);
    question.type = type;
    unpack_value(&in, question.status);
    unpack_value(&in, resolved.addresses.items[0]);
    size_t length = MIN(strnlen(in.at, in.left), sizeof question.target);
    memcpy(question.target, in.at, length);
    if (length < in.left)
        memcpy(question.named, in.at + length + 1,
               MIN(in.left - length - 1, sizeof question.named));

    for (size_t i = 0; i < COUNT(hosts); i++) {
        struct host_rule rule = {.allow = i > 0};
        require(host_pattern_parse(hosts[i], strlen(hosts[i]), &rule.pattern, &error) == 0);
        list_push(&policy.hosts, rule);
    }
    struct network_rules *rules = carry(&policy);
    struct dialer dialer = {
        .rules = rules, .denials = &denials, .answered = on_answer, .netlink = -1};
    say_divert(swallow);
    answers = 0;
    unsigned expected = dialer_ask(&dialer, &question) == 0;
    require(answers == expected && dialer.count == 0);
    dialer_close(&dialer);
    network_rules_free(rules);
}

static void read_journal(const struct buffer *bytes)
{
    struct baseline baseline = journal_parse(bytes);

    list_each (item, &baseline.items)
        require(item->path[0] == '/' && strlen(item->path) + strlen(item->detail) < bytes->length);
    baseline_is_unguarded(&baseline, NULL, "/w/docs/.env");
}

static void read_file_bases(const struct buffer *bytes)
{
    struct merge_bases bases = {0};

    if (!merge_bases_parse(bytes, &bases))
        return;
    list_each (each, &bases.all) {
        const struct merge_base *found = merge_bases_find(&bases, (*each)->path);
        require(!found || strcmp(found->path, (*each)->path) == 0);
        merge_base_was_replaced(*each, &(struct stat){.st_mode = S_IFDIR});
        merge_bases_keep_beneath(&bases, (*each)->path);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const readers[UINT8_MAX + 1])(const struct buffer *bytes) = {
        ['p'] = read_pack,    ['r'] = read_rules,      ['q'] = read_question,
        ['j'] = read_journal, ['b'] = read_file_bases,
    };
    BUFFER(bytes, PACK_LIMIT);

    if (size && readers[data[0]]) {
        buffer_add(&bytes, data + 1, size - 1);
        readers[data[0]](&bytes);
    }
    arena_release();
    return 0;
}
