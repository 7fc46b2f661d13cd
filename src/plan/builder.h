/*
 * The state of plan_build(). Each part of planning adds candidate mounts, in any order and several
 * for one path. They are then merged into the spec's mounts: the more specific path wins, and on
 * one path the higher rank, which for rules is the later one.
 */
#pragma once

#include "guard/baseline.h"
#include "plan/spec.h"
#include "util/resolve.h"

struct candidate {
    struct mount mount;
    /* A restriction grants nothing: it acts only where `source` is what the step would see. */
    bool restricts;
    /* A restriction that keeps the kind of what is there, and only leads it through a stage. */
    bool stages;
};

/* A rule whose path went through a link that a step could have made. */
struct suspect_rule {
    const struct path_rule *rule;
    const char *link, *target;
};

/* It lifts the earlier guards at and beneath what it names. */
struct unguard {
    const char *base, *pattern;
    size_t rank;
};

struct builder {
    const struct policy *policy;
    const struct workspace *workspace;
    const struct plan_inputs *inputs;
    struct spec *spec;
    const char *state;     /* the state folder, resolved */
    const char *step_home; /* resolved: where seeds go */
    string_list unsafe;  /* folders that this step, or a stranger's repository, may have written */
    string_list visited; /* by is_first_visit() */
    string_list manager_roots; /* of the version managers in toolchains.c */
    int program_depth;         /* how many links and interpreters led to the program being added */
    LIST(struct candidate) candidates;
    mount_list binds;      /* grants at another path than their own */
    mount_list links;      /* those among the candidates */
    mount_list rule_masks; /* what `mask` rules match; candidates once they have their views */
    LIST(struct suspect_rule) suspect;
    LIST(struct unguard) unguards;
    string_list nested_repositories;
    struct git_plan *git;
    guard_rule_list guarded; /* single staged paths that no unguard lifts */
};

enum {
    RANK_BUILT_IN,
    RANK_FIRST_RULE = 2, /* rules are two apart, so that the workspace fits between them */
    RANK_FORCED = 1 << 30,
};

static inline size_t builder_rank(const struct builder *builder, const struct path_rule *rule)
{
    return RANK_FIRST_RULE + 2 * (size_t)(rule - builder->policy->paths.items);
}

/* These return the candidate's mount, which may be changed until the next is added. */
struct mount *builder_add(struct builder *builder, struct mount mount);
/* MOUNT_TEXT or MOUNT_SEED. */
struct mount *builder_add_text(struct builder *builder, enum mount_kind kind, const char *path,
                               const char *text);
struct mount *builder_add_link(struct builder *builder, const char *path, const char *target);
void builder_add_folder(struct builder *builder, enum mount_kind kind, const char *path,
                        mode_t mode);
/* Makes the links that led to a path exist inside too. */
void builder_add_links(struct builder *builder, const struct resolved *resolved);
/* Adds a restriction at the mount's path. */
void builder_add_restriction(struct builder *builder, struct mount mount);
/* Adds a restriction of the host's `source` wherever the step would see that. */
void builder_add_everywhere(struct builder *builder, struct candidate candidate);
/* Hides, guards or (MOUNT_WRITE) unguards a host path, wherever the step would see it. */
void builder_restrict(struct builder *builder, enum mount_kind kind, const char *path,
                      struct origin origin, size_t rank);
/* Stages a host folder, unless it is staged already. */
void builder_stage(struct builder *builder, const char *path);

/* Whether the step is a user of an image that has this path. */
bool plan_image_holds(const struct builder *builder, const char *path);

/* With `separate-users`: before any candidate is added, and once they are merged. */
int plan_separate_users(struct builder *builder, struct error *error);
int plan_check_separate_mounts(const struct builder *builder, struct error *error);

/* The parts that add candidates, in their order. */
int plan_base(struct builder *builder, struct error *error);
int plan_grants(struct builder *builder, struct error *error);
int plan_restrictions(struct builder *builder, struct error *error);
void plan_repositories(struct builder *builder);
void plan_deep_guards(struct builder *builder);
void plan_toolchains(struct builder *builder);
int plan_certificates(struct builder *builder, struct error *error);
/* The parts that need the merged mounts. */
void plan_copies(struct builder *builder);
int plan_real_paths(struct builder *builder,
                    struct error *error); /* in its place, with no mounts */
/* The state folder. But with no mounts the workspace's owner cannot enter root's: the spare one. */
const char *plan_reachable_state(const struct builder *builder);
void plan_finish_repositories(struct builder *builder);
void plan_finish_restrictions(struct builder *builder);

/* Whether a file can be put at a path beneath this mount with none made on the host. */
bool takes_decoy(const struct builder *builder, const struct mount *mount, const char *path);
