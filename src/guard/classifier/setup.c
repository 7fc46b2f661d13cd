/* Makes a classifier, from a baseline or rule by rule. */
#include "guard/classifier/state.h"

#include "util/path.h"
#include "util/sorted.h"

enum {
    MOST_CACHE_BYTES = 64 << 20,
};

struct classifier *classifier_new(const char *workspace, const string_list *roots)
{
    struct classifier *classifier = arena_alloc(sizeof *classifier);

    classifier->workspace = workspace;
    classifier->roots = *roots;
    classifier->link_targets.limit = MOST_CACHE_BYTES;
    classifier->hard_links.limit = MOST_CACHE_BYTES;
    classifier->ordinary.path.limit = MOST_CACHE_BYTES;
    return classifier;
}

void classifier_close(struct classifier *classifier)
{
    for (size_t i = 0; i < OBEYED_CACHE_SIZE; i++) {
        buffer_free(&classifier->obeyed[i].key);
        buffer_free(&classifier->obeyed[i].paths);
    }
    buffer_free(&classifier->link_targets);
    buffer_free(&classifier->hard_links);
    buffer_free(&classifier->ordinary.path);
    classifier->has_aliases = false;
}

void classifier_begin_rules(struct classifier *classifier)
{
    list_push(&classifier->rules, (name_rule_list){0});
}

void classifier_add_rule(struct classifier *classifier, enum rule_kind kind, const char *path,
                         const char *glob)
{
    name_rules_add(&classifier->rules.items[classifier->rules.count - 1], kind, path, glob);
}

/* A folder that is granted inside a guarded one, as an agent's work trees are, stays writable. */
static void add_items(struct classifier *classifier, enum baseline_kind kind, enum rule_kind rule)
{
    const string_list paths = baseline_paths(classifier->baseline, kind);
    name_rule_list *rules = classifier->rules.items;

    list_each (path, &paths) {
        name_rules_add(rules, rule, *path, "");
        list_each (root, &classifier->roots)
            if (path_under(*root, *path) && strcmp(*root, *path) != 0)
                list_push(&rules->items[rules->count - 1].exempt, *root);
    }
}

struct classifier *classifier_from_baseline(const struct baseline *baseline)
{
    const struct baseline_item *workspace = baseline_find(baseline, BASELINE_WORKSPACE, NULL);
    string_list roots = baseline_paths(baseline, BASELINE_WRITABLE);
    struct classifier *classifier = classifier_new(workspace ? workspace->path : "/", &roots);

    classifier->baseline = baseline;
    classifier->began = baseline_began(baseline);
    classifier->present = baseline_paths(baseline, BASELINE_PRESENT);
    classifier->pointers = baseline_paths(baseline, BASELINE_POINTER);
    strings_sort(&classifier->present);
    strings_sort(&classifier->pointers);

    classifier_begin_rules(classifier);
    list_each (item, &baseline->items) {
        if (item->kind == BASELINE_GLOB)
            classifier_add_rule(classifier, RULE_GUARD, item->path, item->detail);
        else if (item->kind == BASELINE_NAME)
            classifier_add_rule(classifier, RULE_NAME, item->path, item->detail);
        else if (item->kind == BASELINE_UNGUARD)
            classifier_add_rule(classifier, RULE_UNGUARD, item->path, item->detail);
    }
    /* The spec has left out those that an unguard covers. */
    add_items(classifier, BASELINE_ABSENT, RULE_GUARD);
    add_items(classifier, BASELINE_PRESENT, RULE_GUARD);
    add_items(classifier, BASELINE_PROTECTED, RULE_PROTECT);
    return classifier;
}
