/* A spec in the making: every wish for every path, before the rules between them are applied. */
#pragma once

#include "guard/baseline.h"
#include "plan/project_folders.h"
#include "plan/spec.h"
#include "util/resolve.h"

struct wish {
    struct mount mount;
    /* A restriction grants nothing: it acts only where `source` is what the step would see. */
    bool restricts;
    /* A restriction that keeps the kind of what is there, and only leads it through a stage. */
    bool stages;
};

/* A rule whose path went through a link that a step could have made. */
struct doubted_rule {
    const struct path_rule *rule;
    const char *link, *target;
};

/* An unguard. It lifts the earlier guards at and beneath what it names. */
struct lift {
    const char *base, *pattern;
    size_t rank;
};

struct draft {
    const struct policy *policy;
    const struct workspace *workspace;
    const struct plan_inputs *inputs;
    struct spec *spec;
    const char *state; /* the state folder, resolved */
    LIST(struct wish) wishes;
    LIST(struct mount) binds; /* grants at another path than their own */
    LIST(struct mount) links; /* those among the wishes */
    LIST(struct doubted_rule) doubted;
    LIST(struct lift) lifts;
    bool is_box; /* whose later steps may find more to mask */
    struct git_draft *git;
    struct project_files project;
    guard_rule_list guarded; /* single staged paths that no unguard lifts */
};

enum {
    RANK_BUILT_IN,
    RANK_FIRST_RULE = 2, /* rules are two apart, so that the workspace fits between them */
    RANK_FORCED = 1 << 30,
};

static inline size_t draft_rank(const struct draft *draft, const struct path_rule *rule)
{
    return RANK_FIRST_RULE + 2 * (size_t)(rule - draft->policy->paths.items);
}

void draft_add(struct draft *draft, struct mount mount);
/* Makes the links that led to a path exist inside too. */
void draft_add_links(struct draft *draft, const struct resolved *resolved);

/* In this order. Each is in the file of its name. */
int draft_image(struct draft *draft, struct error *error);
void draft_fixtures(struct draft *draft);
int draft_grants(struct draft *draft, struct error *error);
int draft_restrictions(struct draft *draft, struct error *error);
int draft_tripwires(struct draft *draft, struct error *error);
int draft_states(struct draft *draft, struct error *error);
void draft_repositories(struct draft *draft);
void draft_deep_guards(struct draft *draft);
void draft_toolchains(struct draft *draft);
void draft_trust(struct draft *draft);
void draft_stages(struct draft *draft);
/* Once the spec is settled. */
void draft_copies(struct draft *draft);
/* Once the spec is settled, and it is known what is hidden. */
void draft_finish_repositories(struct draft *draft);
void draft_finish_masks(struct draft *draft);
void draft_finish_baseline(struct draft *draft);
void draft_finish_stages(struct draft *draft);
void draft_finish_tripwires(const struct draft *draft);

int draft_check_near_misses(const struct draft *draft, struct error *error);

/* Whether a file can be put at a path beneath this mount with none made on the host. */
bool draft_takes_decoy(const struct draft *draft, const struct mount *mount, const char *path);
/* A rule may name a path as the step sees it through a bind. The path itself comes first. */
string_list draft_host_spellings(const struct draft *draft, const char *path);

/* Stages a host folder, unless it is staged already. Before draft_stages(). */
void draft_stage(struct draft *draft, const char *path);
/* Finds what a hide, guard or unguard rule matches in the stages' layers, top-most first. */
int draft_match_staged(struct draft *draft, const struct path_rule *rule,
                       void (*found)(struct draft *, const struct path_rule *, const char *path,
                                     mode_t mode),
                       struct error *error);
/* Adds a restriction of the host's `source` wherever the step would see that. */
void draft_add_everywhere(struct draft *draft, struct wish wish);

/* Hides, guards or (MOUNT_WRITE) unguards a host path, wherever the step would see it. */
void draft_restrict(struct draft *draft, enum mount_kind kind, const char *path,
                    struct origin origin, size_t rank);
