/*
 * Changes a box's grants for the session, or its agent's profile, and brings a live box into line.
 * The box is locked meanwhile. What fails is taken back whole.
 */
#include "cli/grant_change.h"

#include "box/grants.h"
#include "box/session.h"
#include "net/rules.h"
#include "supervisor/box/protocol.h"
#include "util/folders.h"
#include "util/resolve.h"
#include "util/say.h"
#include "util/words.h"

#include <errno.h>

int grant_ask_box(const struct box *box, enum box_frame type, const struct buffer *payload,
                  struct box_note *note, struct error *error)
{
    __attribute__((cleanup(connection_close))) struct connection daemon;
    struct frame answer;

    if (box_connect(box, &daemon, error) < 0 ||
        box_ask(&daemon, box, type, payload, &answer, error) < 0)
        return error->code == ESRCH ? 0 : -1;
    if (!note)
        return 0;
    box_note_parse(&answer, note);
    for (size_t i = 0; i < COUNT(note->texts); i++)
        note->texts[i] = arena_string(note->texts[i]);
    return 0;
}

static int check_live(const struct grant_change *self, const struct box *box, struct error *error)
{
    list_each (rule, &self->rules)
        if (grant_is_fixed(rule->key))
            return fail(error, "box %s is live, and %s cannot change while it is", box->name,
                        rule_as_flag(rule));
    return 0;
}

static int advise_stop(const struct grant_change *self, struct error *error)
{
    error_append(error,
                 ". Nothing has changed (run `sbx box stop %s`, which ends its processes, and then "
                 "this command again: it then holds from the box's next command)",
                 self->box.name);
    return -1;
}

static int save(const struct grant_change *self, bool is_undo, struct error *error)
{
    struct edit edit = self->profile;

    if (is_undo) {
        edit.old = self->profile.new;
        edit.new = self->profile.old;
    }
    /* In the reverse of the order in which a step reads them, so that it notices either. */
    if (!strings_equal(edit.old, edit.new) && edit_apply(&edit, folder_config(), error) < 0)
        return -1;
    return box_grants_write(&self->box, is_undo ? self->old_grants : self->grants, error);
}

static int send_paths(const struct grant_change *self, const struct box *box, bool allows,
                      const char *file, struct error *error)
{
    struct path_request request = {.allows = allows, .file = file};
    BUFFER(packed, PACK_LIMIT);

    list_each (rule, &self->rules)
        if (grant_is_path(rule->key))
            list_push(&request.rules, *rule->path);
    if (!request.rules.count)
        return 0;
    path_request_pack(&request, &packed);
    return grant_ask_box(box, REQUEST_PATHS, &packed, NULL, error);
}

static int change_paths(struct grant_change *self, bool is_undo, struct error *error)
{
    const bool allows = self->allows != is_undo;
    const char *file = self->is_always ? self->to->profile : GRANTED_ORIGIN;

    if (!self->is_live || send_paths(self, &self->box, allows, allows ? file : NULL, error) == 0)
        return 0;
    return advise_stop(self, error);
}

static bool has_network(const struct grant_change *self)
{
    list_each (rule, &self->rules)
        if (grant_is_network(rule->key))
            return true;
    return false;
}

static int change_network(struct grant_change *self, bool is_undo, struct error *error)
{
    struct policy *policy = &self->policy;
    BUFFER(packed, NETWORK_RULES_MAX);

    if (!self->is_live || !has_network(self))
        return 0;
    if (is_undo && grantee_load(self->to, self->old_grants, policy, error) < 0)
        return -1;
    policy->names_network = self->is_always;
    policy->names_upload = policy->names_download = false;
    network_rules_pack(policy, &packed);
    return grant_ask_box(&self->box, REQUEST_NETWORK, &packed, NULL, error);
}

static int make_change(struct grant_change *self, struct error *error)
{
    struct error later;

    if (!(self->old_grants = self->grants = box_grants_settle(&self->box, NULL, error)))
        return -1;
    self->is_live = box_is_live(&self->box);
    if (self->is_always && edit_open(resolve_loosely(self->to->profile), &self->profile, error) < 0)
        return -1;
    if ((self->allows ? grant_plan_allow : grant_plan_revoke)(self, error) < 0)
        return -1;
    if (self->is_live && check_live(self, &self->box, error) < 0)
        return advise_stop(self, error);
    /* What cannot be taken back comes last: a path that is shown, or a connection that is reset. */
    int (*const first)(struct grant_change *, bool, struct error *) =
        self->allows ? change_network : change_paths;
    const bool has_begun = save(self, false, error) == 0 &&
                           grantee_load(self->to, self->grants, &self->policy, error) == 0 &&
                           first(self, false, error) == 0;
    if (has_begun && (self->allows ? change_paths : change_network)(self, false, error) == 0)
        return 0;
    if (save(self, true, &later) < 0 || (has_begun && first(self, true, &later) < 0))
        error_append(error, "; and a part could not be taken back: %s", later.text);
    return -1;
}

/* ---- Other boxes that use the profile ---- */

/* `use` is the answer to REQUEST_PROFILE_USE. */
static int change_other_box(const struct grant_change *done, const struct box *box,
                            const int64_t use[3], struct error *error)
{
    const char *profile = done->to->profile;
    BUFFER(packed, NETWORK_RULES_MAX);

    pack_string(&packed, profile);
    network_rules_pack(&done->policy, &packed);
    if (use[1] && has_network(done) &&
        grant_ask_box(box, REQUEST_PROFILE_NETWORK, &packed, NULL, error) < 0)
        return -1;
    if (!use[0])
        return 0;
    if (check_live(done, box, error) < 0)
        return -1;
    return send_paths(done, box, done->allows, profile, error);
}

static int reach_other_box(const struct grant_change *done, const struct box *box,
                           struct error *error)
{
    const char *profile = done->to->profile;
    const bool is_agents = strings_equal(profile_of_box(box->workspace, box->name), profile);
    struct box_note use = {0};
    BUFFER(packed, PACK_LIMIT);

    pack_string(&packed, profile);
    const int asked = grant_ask_box(box, REQUEST_PROFILE_USE, &packed, &use, error);
    if (asked < 0 && !is_agents) {
        say("cannot tell whether box %s of %s uses the profile: %s", box->name, box->workspace,
            error->text);
        return 0;
    }
    use.numbers[0] |= is_agents;
    use.numbers[1] |= is_agents;
    if (asked == 0 && change_other_box(done, box, use.numbers, error) == 0)
        return 0;
    if (done->allows) {
        say("in %s, %s. It gets this at its next start, and until then refuses commands that ask "
            "for it "
            "(run `sbx box stop %s` there)",
            box->workspace, error->text, box->name);
        return 0;
    }
    say("stopping box %s of %s, which cannot give this up while it is live", box->name,
        box->workspace);
    return box_stop(box, error);
}

/* One that fails does not keep the change from the rest. */
static int reach_other_boxes(const struct grant_change *done, struct error *error)
{
    const box_list boxes = box_all(NULL);
    int result = 0;

    list_each (listed, &boxes) {
        struct error own;
        struct box box;
        if (strcmp(listed->folder, done->box.folder) == 0 || !box_is_live(listed))
            continue;
        const bool is_open = box_open(listed->workspace, listed->name, &box, &own) == 0;
        if (!is_open || reach_other_box(done, &box, &own) < 0)
            result = fail(error, "box %s of %s may not have the change: %s", listed->name,
                          listed->workspace, own.text);
        if (is_open)
            box_unlock(&box);
    }
    return result;
}

/* ---- The whole ---- */

static const char *duration(const struct grant_change *self)
{
    const char *name = self->box.name;

    if (self->is_always)
        return arena_format("for %s from now on%s, in %s", name,
                            strings_equal(self->to->profile, wiring_profile(NULL, name))
                                ? " and in every project"
                                : "",
                            self->to->profile);
    if (!self->allows && !self->to->profile)
        return arena_format("in box %s", name);
    if (sessions_alive(&self->box).count)
        return arena_format("for this session of %s", name);
    return self->to->profile ? arena_format("for the next session of %s", name)
                             : arena_format("in box %s, until `sbx box stop %s`", name, name);
}

int grantee_change(const struct grantee *to, const descriptions *rules, bool allows, bool is_always,
                   struct error *error)
{
    struct grant_change self = {to, allows, is_always, .rules = *rules};

    if (is_always && !to->profile)
        return fail(error,
                    "--always edits a wired agent's profile, and box %s is no such agent's (leave "
                    "it out, or put the rule in a profile of your own)",
                    to->box);
    if ((to->profile ? box_open_or_begin : box_open)(to->workspace.path, to->box, &self.box,
                                                     error) < 0)
        return -1;
    const int result = make_change(&self, error);
    box_unlock(&self.box);
    if (result < 0)
        return -1;
    list_each (rule, rules)
        verb_print("%s %s %s", allows ? "allowed" : "revoked", rule_as_flag(rule), duration(&self));
    return is_always ? reach_other_boxes(&self, error) : 0;
}
