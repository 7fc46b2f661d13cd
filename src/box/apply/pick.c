#include "box/apply/pick.h"

#include "box/diff/folds.h"
#include "box/diff/history.h"
#include "box/diff/patch.h"
#include "util/digest.h"
#include "util/fd.h"
#include "util/say.h"
#include "util/sorted.h"
#include "util/words.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define HELP                                                \
    "y - apply this\n"                                      \
    "n - leave it staged\n"                                 \
    "a - apply this and the rest of the file\n"             \
    "d - leave this and the rest of the file staged\n"      \
    "s - split it into smaller hunks, or into its files\n"  \
    "q - apply what is picked, and leave the rest staged\n" \
    "Nothing is written before the last answer, so Ctrl-C applies nothing.\n"

struct dialogue {
    struct changes *changes;
    const struct apply_request *request;
    struct picks *picks;
    char standing; /* 'a' or 'd' for the rest of a file, 'q' for all the rest, or 0 */
};

/* Returns 'y', 'n' or 's'. The end of the input counts as 'q'. */
static char ask(struct dialogue *dialogue, const char *what, bool may_split)
{
    const char *letters = may_split ? "ynadsq" : "ynadq";

    while (!dialogue->standing) {
        char line[256];
        say_flush();
        printf("Apply %s [y,n,a,d,%sq,?]? ", what, may_split ? "s," : "");
        fflush(stdout);
        bool is_read = fgets(line, sizeof line, stdin);
        char letter = is_read ? (char)tolower((unsigned char)*after_blanks(line)) : 'q';
        while (is_read && !strchr(line, '\n') && fgets(line, sizeof line, stdin))
            continue;
        if (!is_read || !isatty(STDIN_FILENO))
            putchar('\n');
        if (!is_in(letter, letters))
            fputs(HELP, stdout);
        else if (is_in(letter, "yns"))
            return letter;
        else
            dialogue->standing = letter;
    }
    return dialogue->standing == 'a' ? 'y' : 'n';
}

static bool is_gits(const struct change *change)
{
    return change->context->dot_git || strcmp(change->entry->name, ".git") == 0;
}

static const char *state_of(const struct stat *status)
{
    return S_ISDIR(status->st_mode) || !status->st_mode ? arena_format("%o", status->st_mode)
                                                        : merge_base_signature(status);
}

/* A blend is made of the host's text too. For a whole change, the apply looks at the host anew. */
static const char *seen_state(const struct entry *entry, const struct blend *blend)
{
    return arena_format("%s %s", state_of(&entry->staged), blend ? state_of(&entry->host) : "");
}

/* NULL if nothing of git's is chosen. */
static const char *git_state(const struct changes *changes)
{
    BUFFER(all, SIZE_MAX / 2);

    list_each (change, &changes->files)
        if (change->is_chosen && is_gits(change))
            buffer_format(&all, "%s %s%c", change->entry->path, state_of(&change->entry->staged),
                          0);
    list_each (ref, &changes->refs)
        if (ref->is_chosen)
            buffer_format(&all, "%s %s%c", ref->path,
                          ref->update ? ref->update->new.value ?: "" : "", 0);
    list_each (setting, &changes->settings)
        if (setting->is_chosen)
            buffer_format(&all, "%s %s%c", setting->path, setting->config.text ?: "", 0);
    return all.length ? digest_hex(all.data, all.length) : NULL;
}

static void leave_git(struct changes *changes)
{
    list_each (change, &changes->files)
        change->is_chosen &= !is_gits(change);
    list_each (ref, &changes->refs)
        ref->is_chosen = false;
    list_each (setting, &changes->settings)
        setting->is_chosen = false;
}

/* As `sbx box diff` would, and so in a child, which gives up its rights. NULL means all chosen. */
static int show(struct changes *changes, const fold *members, struct error *error)
{
    int status = -1;

    fflush(stdout);
    say_flush();
    pid_t child = fork();
    if (child == 0) {
        if (members) {
            leave_git(changes);
            list_each (change, &changes->files)
                change->is_chosen = false;
            list_each (at, members)
                changes->files.items[*at].is_chosen = true;
        }
        int result = patch_print(changes, NULL, PATCH_LINES, error);
        if (result < 0)
            say_error("%s", error->text);
        say_flush();
        _exit(result < 0 || fflush(stdout) != 0);
    }
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return status == 0 ? 0 : fail(error, "nothing was applied: a change could not be shown");
}

static void pick(struct dialogue *dialogue, const struct entry *entry, struct blend *blend)
{
    list_push(&dialogue->picks->files, (struct pick){entry->path, seen_state(entry, blend), blend});
}

/* Says so, if the apply would refuse a change. */
static bool is_refused(struct dialogue *dialogue, const char *path, const char *obstacle,
                       const char *conflict, const char *guard)
{
    const char *shown = changes_shown(dialogue->changes, path);

    if (obstacle)
        say_error("cannot apply %s: %s", shown, obstacle);
    else if (conflict && !dialogue->request->force)
        say_error("conflict in %s: %s (--force offers it)", shown, conflict);
    else if (guard && !dialogue->request->guarded)
        say_error("held back %s: %s (--guarded offers it)", shown, guard);
    else
        return false;
    dialogue->picks->is_short = true;
    return true;
}

/* An edit of the box's, and where its lines are in the diff. */
struct offer {
    struct piece *piece;
    size_t first, end;
};

struct review {
    struct line_diff diff; /* from the host's text to the result */
    LIST(struct offer) offers;
};

static void add_lines(struct line_diff *diff, struct span text, char sign)
{
    for (const char *at = text.bytes, *end = at + text.length, *next; at < end; at = next) {
        const char *newline = memchr(at, '\n', end - at);
        next = newline ? newline + 1 : end;
        list_push(&diff->lines, (struct line){at, next - at, sign});
    }
}

static struct review review_of(const piece_list *pieces)
{
    struct review review = {0};

    list_each (piece, pieces) {
        size_t first = review.diff.lines.count;
        add_lines(&review.diff, piece->host, piece->is_offered ? '-' : ' ');
        if (!piece->is_offered)
            continue;
        add_lines(&review.diff, piece->box, '+');
        list_push(&review.offers, (struct offer){piece, first, review.diff.lines.count});
    }
    return review;
}

/* Asks about the offers from `first` to `end` as one hunk. Returns whether any is picked. */
static bool ask_hunk(struct dialogue *dialogue, const struct review *review, size_t first,
                     size_t end)
{
    const struct offer *offers = review->offers.items;
    bool is_any = false;

    if (!dialogue->standing) {
        struct hunk hunk =
            lines_hunk_around(&review->diff, offers[first].first, offers[end - 1].end);
        patch_print_hunk(&review->diff, &hunk);
    }
    char answer = ask(dialogue, "this hunk", end - first > 1);
    for (size_t at = first; at < end; at++)
        if (answer == 's')
            is_any |= ask_hunk(dialogue, review, at, at + 1);
        else
            offers[at].piece->is_left = answer == 'n';
    return is_any || answer == 'y';
}

/* Returns false for a change that is all or nothing. */
static bool ask_hunks(struct dialogue *dialogue, const struct change *change)
{
    const struct entry *entry = change->entry;
    const char *name = changes_shown(dialogue->changes, entry->path);
    const mode_t mode = entry_mode(&entry->host);
    bool is_any = false;
    VERSIONS(versions);

    if (change->conflict || !versions_load(dialogue->changes, change, &versions))
        return false;
    struct review review = review_of(&versions.pieces);
    if (!review.offers.count)
        return false;
    patch_print_file(name, mode, versions.offers_mode ? entry_mode(&entry->staged) : mode,
                     &(struct content){0}, false);
    if (versions.offers_mode) {
        is_any = ask(dialogue, "the change of mode", false) == 'y';
        versions.leaves_mode = !is_any;
    }
    for (size_t first = 0, end = 0; end < review.offers.count; first = end) {
        const struct offer *offers = review.offers.items;
        while (++end < review.offers.count &&
               offers[end].first - offers[end - 1].end <= 2 * LINES_CONTEXT)
            continue;
        is_any |= ask_hunk(dialogue, &review, first, end);
    }
    struct blend *blend = is_any ? blend_new(change, &versions) : NULL;
    if (blend)
        pick(dialogue, entry, blend->is_partial ? blend : NULL);
    return true;
}

/* Whether nothing beneath a path can be applied without it, nor it without them. */
static bool is_indivisible(const struct change *change)
{
    const mode_t host = change->entry->host.st_mode, staged = change->entry->staged.st_mode;

    return S_ISDIR(host) != S_ISDIR(staged) &&
           (change->conflict || (staged && (host || change->guard)));
}

/* Asks about a change and those that go with it. They are then no longer chosen. */
static int ask_change(struct dialogue *dialogue, struct change *change, struct error *error)
{
    struct changes *changes = dialogue->changes;
    const size_t at = change - changes->files.items;
    fold members = is_indivisible(change) ? (fold){0} : fold_from(changes, change);
    const bool is_fold = members.count > 0;
    bool is_offered = true;

    for (size_t i = at; !is_fold && i < (is_indivisible(change) ? change->end : at + 1); i++)
        if (changes->files.items[i].is_chosen && !is_gits(&changes->files.items[i]))
            list_push(&members, i);
    list_each (each, &members) {
        const struct change *one = &changes->files.items[*each];
        is_offered = is_offered && !is_refused(dialogue, one->entry->path, one->obstacle,
                                               one->conflict, one->guard);
    }
    char answer = 'n';
    if (is_offered && (is_fold || !ask_hunks(dialogue, change))) {
        if (show(changes, &members, error) < 0)
            return -1;
        answer = ask(dialogue, members.count > 1 ? "these changes" : "this change", is_fold);
    }
    list_each (each, &members) {
        struct change *one = &changes->files.items[*each];
        one->ignored = NULL;
        one->is_chosen = answer == 's';
        if (answer == 'y')
            pick(dialogue, one->entry, NULL);
    }
    if (dialogue->standing != 'q')
        dialogue->standing = 0;
    return answer == 's' ? ask_change(dialogue, change, error) : 0;
}

/* Guarded changes among git's are held back by the apply itself. */
static int ask_git(struct dialogue *dialogue, struct error *error)
{
    struct changes *changes = dialogue->changes;
    const char *state = git_state(changes);

    if (!state || dialogue->standing)
        return 0;
    list_each (change, &changes->files) {
        change->is_chosen &= is_gits(change);
        if (change->is_chosen &&
            is_refused(dialogue, change->entry->path, change->obstacle, change->conflict, NULL))
            return 0;
    }
    list_each (ref, &changes->refs)
        if (ref->is_chosen && is_refused(dialogue, ref->path, ref->obstacle, ref->conflict, NULL))
            return 0;
    list_each (setting, &changes->settings)
        if (setting->is_chosen && setting->merge.contested.count &&
            is_refused(dialogue, setting->path, NULL, "changed on the host", NULL))
            return 0;
    if (show(changes, NULL, error) < 0)
        return -1;
    if (ask(dialogue, "all these changes to git's own files", false) == 'y')
        dialogue->picks->git = state;
    return 0;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct pick *)a)->path, ((const struct pick *)b)->path);
}

int picks_ask(struct box *box, const struct apply_request *request, struct picks *picks,
              struct error *error)
{
    CHANGES(changes);
    struct dialogue dialogue = {&changes, request, .picks = picks};

    entry_ignore_modes();
    if (changes_find(box, &changes, error) < 0 ||
        changes_choose(&changes, &request->paths, error) < 0)
        return -1;
    fd_close(&changes.stage.lock);
    box_unlock(box);
    folds_find(&changes, &request->paths);
    list_each (change, &changes.files)
        if (dialogue.standing != 'q' && change->is_chosen && !is_gits(change) &&
            (change_is_listed(&changes, change) || is_indivisible(change)) &&
            ask_change(&dialogue, change, error) < 0)
            return -1;
    if (ask_git(&dialogue, error) < 0)
        return -1;
    fflush(stdout);
    list_sort(&picks->files, by_path);
    return box_open(box->workspace, box->name, box, error);
}

static void say_outdated(struct picks *picks, const char *what)
{
    say_error("%s changed while you were picking, and was not applied", what);
    picks->is_short = true;
}

static bool is_picked(struct picks *picks, const struct changes *changes, struct change *change)
{
    const struct entry *entry = change->entry;
    const struct pick *found =
        list_search(&picks->files, &(struct pick){.path = entry->path}, by_path);

    if (!found)
        return false;
    if (strcmp(found->seen, seen_state(entry, found->blend)) != 0 ||
        (found->blend && (change->is_sensitive || change->conflict))) {
        say_outdated(picks, changes_shown(changes, entry->path));
        return false;
    }
    change->blend = found->blend ?: change->blend;
    return true;
}

void picks_choose(struct picks *picks, struct changes *changes)
{
    if (!picks->git || !strings_equal(picks->git, git_state(changes))) {
        if (picks->git)
            say_outdated(picks, "git's folder");
        leave_git(changes);
    }
    /* Backwards, so that a folder comes after its content. */
    for (size_t at = changes->files.count; at--;) {
        struct change *change = &changes->files.items[at];
        const struct entry *entry = change->entry;
        bool has_any = false, has_all = true;
        if (!change->is_chosen || is_gits(change))
            continue;
        for (const struct change *below = change + 1; below < changes->files.items + change->end;
             below++) {
            has_any |= below->is_chosen;
            has_all &= below->is_chosen;
        }
        bool is_named = is_picked(picks, changes, change);
        if (S_ISDIR(entry->host.st_mode) == S_ISDIR(entry->staged.st_mode))
            change->is_chosen = is_named;
        else if (S_ISDIR(entry->staged.st_mode))
            change->is_chosen = is_named || has_any;
        else
            change->is_chosen = has_all && (is_named || (has_any && !is_indivisible(change)));
    }
}
