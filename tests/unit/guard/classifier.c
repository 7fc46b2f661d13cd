/* Each change is judged before it is made, as the broker does, and after, as the scan does. */
#include "guard/classifier/classifier.h"
#include "guard/classifier/names.h"
#include "guard/trust/trust.h"
#include "unit.h"
#include "util/fd.h"
#include "util/loop.h"
#include "util/path.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum found {
    NOTHING,
    AT_ROOT,
    DEEPER,
    ON_THE_WAY,
    UNGUARDED,
    PROTECTED,
};

static enum found found_in(struct name_match match)
{
    if (match.is_protected)
        return PROTECTED;
    if (match.is_guarded)
        return match.levels_up ? DEEPER : AT_ROOT;
    if (match.is_unguarded)
        return UNGUARDED;
    return match.leads_to_guard ? ON_THE_WAY : NOTHING;
}

TEST(a_guard_covers_every_spelling_and_an_unguard_only_its_own)
{
    static const struct {
        const char *path;
        enum found found;
    } rows[] = {
        {"/w/src/main.c", NOTHING},
        {"/w/.envrc", AT_ROOT},
        {"/w/.envrc.example", NOTHING},
        {"/w/a/b/.envrc", DEEPER},
        {"/w/.ENVRC", AT_ROOT},
        {"/w/.envrc. .", AT_ROOT},
        {"/w/.en\u200cvrc", AT_ROOT},
        {"/w/.claude/\u017fettings.json", AT_ROOT},
        {"/w/\xff/.ENVRC", DEEPER},
        {"/w/.claude", ON_THE_WAY},
        {"/w/a/.claude", ON_THE_WAY},
        {"/w/.claude/notes.md", NOTHING},
        {"/w/.claude/worktrees/x/.claude/settings.json", DEEPER},
        {"/w/a/.vscode/b/c", DEEPER},
        {"/w/mise.local.toml", AT_ROOT},
        {"/w/node_modules/a/.envrc", NOTHING},
        {"/w/.vscode/node_modules/a", AT_ROOT},
        {"/w/.git/refs/heads/.envrc", NOTHING},
        {"/w/node_modules/a/b.mk", AT_ROOT},
        {"/w/Makefile", AT_ROOT},
        {"/w/a/Makefile", NOTHING},
        {"/w/[x]", AT_ROOT},
        {"/w/x", NOTHING},
        {"/w/open/.envrc", UNGUARDED},
        {"/w/OPEN/.envrc", DEEPER},
        {"/w/open/again", AT_ROOT},
        {"/w/.sbx.ini", PROTECTED},
        {"/other/.envrc", NOTHING},
    };
    static const char *const names[] = {".envrc", ".vscode", ".claude/settings.json", "mise*.toml"};
    name_rule_list rules = {0};
    name_rule_sets sets = {0};

    for (size_t i = 0; i < COUNT(names); i++)
        name_rules_add(&rules, RULE_NAME, "/w", names[i]);
    name_rules_add(&rules, RULE_GUARD, "/w", "**/*.mk");
    name_rules_add(&rules, RULE_GUARD, "/w/Makefile", "");
    name_rules_add(&rules, RULE_GUARD, "/w/[x]", "");
    name_rules_add(&rules, RULE_UNGUARD, "/w/open", "");
    name_rules_add(&rules, RULE_GUARD, "/w/open/again", "");
    name_rules_add(&rules, RULE_PROTECT, "/w/.sbx.ini", "");
    list_push(&sets, rules);
    for (size_t i = 0; i < COUNT(rows); i++)
        if (found_in(name_rules_match(&sets, rows[i].path)) != rows[i].found)
            fail_msg("%s: %d", rows[i].path, found_in(name_rules_match(&sets, rows[i].path)));

    /* Another step had no such unguard. */
    rules.count = COUNT(names);
    list_push(&sets, rules);
    assert_int_equal(found_in(name_rules_match(&sets, "/w/open/.envrc")), DEEPER);
}

struct row {
    const char *path;
    const char *make; /* a script that makes $new, which the change renames to the path */
    enum sensitivity sensitivity;
    enum change_verdict verdict;
    const char *earlier;    /* a script that runs in the workspace before the step */
    const char *trusted;    /* a path at which the user once had the text "mine" */
    const char *inert_part; /* some of it */
};

#define ORDINARY SENSITIVITY_ORDINARY, CHANGE_INERT
#define INERT SENSITIVITY_IMMEDIATE, CHANGE_INERT
#define TRUSTED SENSITIVITY_IMMEDIATE, CHANGE_TRUSTED
#define HELD SENSITIVITY_IMMEDIATE, CHANGE_HELD
#define HELD_AT_END SENSITIVITY_DEFERRED, CHANGE_HELD
#define REFUSED SENSITIVITY_PROTECTED, CHANGE_HELD

#define TEXT(text) "printf '" text "' >$new"
#define LINK(text) "ln -s " text " $new"
#define FILE_ TEXT("planted")
#define FOLDER "mkdir $new"
#define PAGER "[core]\\nbare = true\\npager = evil\\n"
#define RELATIVE_HOOKS "printf '[core]\\nhooksPath = hk\\n' >>"

static const char *scratch;

static void shell(const char *script)
{
    static const char tools[] =
        "repo() { mkdir -p $1/objects $1/refs $1/hooks; touch $1/HEAD $1/config; };"
        "put() { mkdir -p $(dirname $1); printf \"${2-old}\" >$1; }";

    // NOLINTNEXTLINE(cert-env33-c): the scripts are this file's own.
    assert_int_equal(system(arena_format("set -e; new=%s/new; %s; %s", scratch, tools, script)), 0);
}

/* Files are dated by a coarse clock or a fine one, so the step begins at the next tick. */
static struct timespec next_tick(void)
{
    struct timespec now, tick;

    clock_gettime(CLOCK_REALTIME, &now);
    do {
        usleep(500);
        clock_gettime(CLOCK_REALTIME_COARSE, &tick);
    } while (!time_is_before(now, tick));
    return tick;
}

static struct classifier *begin_step(const char *workspace)
{
    static const char *const names[] = {".envrc", ".vscode", ".claude/settings.json"};
    static const char *const present[] = {".git/config", ".git/hooks", ".vscode"};
    struct baseline *baseline = arena_alloc(sizeof *baseline);
    struct timespec now = next_tick();

    for (size_t i = 0; i < COUNT(names); i++)
        baseline_add(baseline, BASELINE_NAME, workspace, names[i]);
    for (size_t i = 0; i < COUNT(present); i++)
        if (access(present[i], F_OK) == 0)
            baseline_add(baseline, BASELINE_PRESENT, path_join(workspace, present[i]), NULL);
    if (access("was/.git", F_OK) == 0)
        baseline_add(baseline, BASELINE_POINTER, path_join(workspace, "was/.git"),
                     path_join(workspace, ".git/worktrees/was"));
    baseline_add(baseline, BASELINE_UNGUARD, path_join(workspace, "open"), NULL);
    baseline_add(baseline, BASELINE_PROTECTED, path_join(workspace, ".sbx.ini"), NULL);
    baseline_add(baseline, BASELINE_WRITABLE, workspace, NULL);
    baseline_add(baseline, BASELINE_WORKSPACE, workspace,
                 arena_format("%jd.%ld", (intmax_t)now.tv_sec, now.tv_nsec));
    return classifier_from_baseline(baseline);
}

static void check(const struct row *row, struct classifier *classifier,
                  const struct tree_view *view, const struct proposed_change *change)
{
    enum sensitivity sensitivity =
        classifier_sensitivity(classifier, view, change->path, change->mode & S_IFMT);
    struct judgement judgement = classifier_judge(classifier, view, change);

    classifier_close(classifier);
    if (sensitivity != row->sensitivity || judgement.verdict != row->verdict)
        fail_msg("%s, %s `%s`: sensitivity %d, verdict %d (%s)", row->path,
                 view == &tree_after_change ? "after" : "before", row->make, sensitivity,
                 judgement.verdict, judgement.reason ?: "");
    assert_int_equal(judgement.reason != NULL, row->verdict == CHANGE_HELD);
    if (row->inert_part) {
        assert_non_null(strstr(judgement.inert_part ?: "", row->inert_part));
        assert_null(strstr(judgement.inert_part ?: "", "evil"));
    }
}

static void run_row(const struct row *row)
{
    const char *workspace = path_join(scratch, "work"), *new = path_join(scratch, "new");
    struct proposed_change change = {.path = path_join(workspace, row->path), .from = new};
    struct stat status;

    assert_int_equal(chdir(scratch), 0);
    shell(arena_format("rm -rf work new home; mkdir work home; cd work; repo .git; %s; mkdir -p %s",
                       row->earlier ?: ":", path_parent(change.path)));
    assert_int_equal(chdir(workspace), 0);
    if (row->trusted)
        trust_remember(path_join(workspace, row->trusted),
                       &(struct guarded_content){S_IFREG | 0644, "mine", -1});
    struct classifier *classifier = begin_step(workspace);
    shell(row->make);
    assert_int_equal(lstat(new, &status), 0);

    OWNED_FD content = S_ISREG(status.st_mode) ? open(new, O_RDONLY | O_CLOEXEC) : -1;
    change.mode = status.st_mode;
    change.content = content;
    change.link_text = tree_view_link(&tree_before_change, new);
    if (row->trusted && change.link_text)
        trust_remember(change.path, &(struct guarded_content){change.mode, change.link_text, -1});
    check(row, classifier, &tree_before_change, &change);
    assert_int_equal(rename(new, change.path), 0);
    change.from = change.path;
    check(row, classifier, &tree_after_change, &change);
}

#define RUN_ROWS(rows)                       \
    for (size_t i = 0; i < COUNT(rows); i++) \
    run_row(&(rows)[i])

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

TEST(a_guarded_name_takes_only_trusted_content)
{
    static const struct row rows[] = {
        {"src/main.c", FILE_, ORDINARY},
        {".envrc", FILE_, HELD},
        {".envrc", "mkfifo $new", HELD},
        {".envrc", TEXT("mine"), TRUSTED, .trusted = ".envrc"},
        {".envrc", TEXT("mine"), HELD, .trusted = "a/.envrc"},
        {".envrc", TEXT("mine") "; ln $new second", HELD, .trusted = ".envrc"},
        {".sbx.ini", TEXT("mine"), REFUSED, .trusted = ".sbx.ini"},
        {"a/b/.envrc", FILE_, HELD_AT_END},
        {"a/b/.envrc", FILE_, HELD, "repo a/b/.git"},
        {"node_modules/a/.envrc", FILE_, ORDINARY},
        {"open/.envrc", FILE_, ORDINARY},
        {".vscode", FOLDER, INERT},
        {".vscode", "put $new/tasks.json", HELD},
        {"package", "put $new/a/.envrc", SENSITIVITY_ORDINARY, CHANGE_HELD},
        {"package", "put $new/a/plain", ORDINARY},
        {".claude", FOLDER, ORDINARY},
        {".claude", LINK("other"), HELD},
        {"link", LINK("other"), ORDINARY},
    };

    RUN_ROWS(rows);
}

TEST(a_link_is_as_trusted_as_its_target)
{
    static const struct row rows[] = {
        {".envrc", LINK("env.sh"), HELD, "put env.sh mine"},
        {".envrc", LINK("env.sh"), TRUSTED, "put env.sh mine", "env.sh"},
        {".envrc", LINK("env.sh"), HELD, "put env.sh other", "env.sh"},
        {".envrc", LINK("a/env.sh"), HELD, "put b/env.sh mine; ln -s b a", "a/env.sh"},
        {".envrc", LINK("/proc/self/cwd/env.sh"), HELD, "put env.sh", "none"},
        {".envrc", LINK("node_modules/a/env.sh"), HELD, NULL, "none"},
        {"shared.json", FILE_, HELD, "mkdir .vscode; ln -s ../shared.json .vscode/tasks.json"},
        {"check", FILE_, HELD, "repo a/.git; ln -s ../../check .git/hooks/pre-push"},
    };

    RUN_ROWS(rows);
}

TEST(every_git_folder_is_judged_at_any_depth)
{
    static const struct row rows[] = {
        {".git/index", FILE_, ORDINARY},
        {".git/HEAD", FILE_, ORDINARY},
        {".git/config", TEXT(""), REFUSED},
        {".git/hooks/pre-commit", FILE_, REFUSED},
        {".git/commondir", TEXT("../g"), HELD},
        {".git/logs/HEAD", LINK("/etc/passwd"), HELD},
        {"a/.git/tX1y2Z3", LINK("testing"), INERT},
        {"a/.git/tX1y2Z3", LINK("/etc/passwd"), HELD},
        {".git/remotes/origin", FILE_, HELD},
        {".git/rebase-merge/git-rebase-todo", TEXT("pick 1\\n x run"), HELD_AT_END},
        {".git/rebase-merge/git-rebase-todo", TEXT("pick 1\\nedit 2"), SENSITIVITY_DEFERRED},
        {"a/b/.git/hooks/pre-commit", FILE_, HELD},
        {"a/b/.git/hooks/pre-commit.sample", FILE_, INERT},
        {"a/b/.GIT/Hooks/pre-commit", FILE_, HELD},
        {"a/b/git~1/hooks/pre-commit", FILE_, HELD},
        {"node_modules/a/.git/hooks/pre-commit", FILE_, HELD},
        {"open/.git/hooks/pre-commit", FILE_, ORDINARY},
        {"bare/hooks/update", FILE_, HELD, "repo bare"},
        {"src/hooks/update", FILE_, ORDINARY},
        {".git/modules/x/y/hooks/update", FILE_, HELD, "repo .git/modules/x/y"},
        {".git/modules/x/y", TEXT("gitdir: /nowhere"), HELD},
        {".git/modules/x/y", TEXT("gitdir: /nowhere"), HELD_AT_END, "repo .git/modules/x"},
        {".git/modules/.DS_Store", FILE_, INERT},
        {".git/worktrees/x/commondir", TEXT("../..\\n"), INERT},
        {".git/worktrees/x/commondir", TEXT("../../../g\\n"), HELD},
        {"x/.git", TEXT("gitdir: ../.git/worktrees/x\\n"), INERT},
        {"x/.git", TEXT("gitdir: ../.git/modules/x\\r\\n"), INERT},
        {"x/.git", TEXT("gitdir: ../.git/modules/../../g\\n"), HELD},
        {"x/.git", TEXT("gitdir: ../store\\n"), HELD, "repo store"},
        {"x/.git", LINK("/proc/self/cwd/s"), HELD},
    };

    RUN_ROWS(rows);
}

TEST(a_configuration_keeps_only_its_inert_keys)
{
    static const struct row rows[] = {
        {"a/.git/config", TEXT("[core]\\nbare = false\\n[user]\\nname = A\\n"), INERT},
        {"a/.git/config", TEXT(PAGER), HELD, .inert_part = "bare"},
        {".git/modules/s/config", TEXT(PAGER), HELD, "repo .git/modules/s", .inert_part = "bare"},
        {"a/.git/config", TEXT("[core"), HELD},
        {"a/.git/config", FOLDER, HELD},
        {"a/.git/config", TEXT("[core]\\nbare\\n") "; ln $new second", HELD},
        {"a/.git/config", TEXT("[include]path=../c"), HELD},
        {"a/.git/config", TEXT("[extensions]refStorage=files:///other"), HELD},
        {"a/.git/config", TEXT("[core]worktree=/"), HELD},
        {"a/.git/config", TEXT("[core]worktree=.."), INERT},
        {"a/.git/config", TEXT("[remote \"o\"]url=https://example.com/a"), INERT},
        {"a/.git/config", "printf '[remote \"o\"]url=%s/.' $PWD >$new", INERT},
        {"a/.git/config", TEXT("[remote \"o\"]url=../b"), HELD},
        {"a/.git/config", TEXT("[remote \"o\"]url=ext::evil"), HELD},
        {".git/worktrees/x/config.worktree", TEXT("[core]sparseCheckout"), INERT},
        {".git/worktrees/x/config.worktree", TEXT("[remote \"o\"]url=x:y"), HELD},
        {".git/modules/s/config", TEXT("[core]worktree=../../../s"), INERT,
         "repo .git/modules/s; put s/.git 'gitdir: ../.git/modules/s'"},
        {".git/modules/s/config", TEXT("[core]worktree=../../../s"), HELD,
         "repo .git/modules/s; mkdir s"},
    };

    RUN_ROWS(rows);
}

TEST(a_folder_becomes_a_repository_only_if_what_it_holds_is_harmless)
{
    static const struct row rows[] = {
        {"x/HEAD", FILE_, ORDINARY, "put x/hooks/update"},
        {"x/HEAD", FILE_, INERT, "mkdir -p x/objects; put x/config '[core]bare'"},
        {"x/HEAD", FILE_, HELD, "mkdir -p x/objects; put x/config '" PAGER "'"},
        {"x/HEAD", FILE_, HELD, "mkdir -p x/objects; put x/hooks/update"},
        {"x/HEAD", FILE_, HELD, "mkdir -p x/objects x/logs; ln -s /etc/passwd x/logs/HEAD"},
        {"x/objects", FOLDER, HELD, "put x/HEAD; put x/hooks/update"},
        {"x/commondir", TEXT("../g"), HELD, "put x/HEAD"},
        {"HEAD", FILE_, HELD, "mkdir objects; put config '" PAGER "'"},
        {"x/.git", "repo $new", INERT},
        {"x/.git", "repo $new; put $new/hooks/update", HELD},
        {"x/.git", "repo $new; ln $new/config second", HELD},
        {"x/.git", "repo $new", INERT, "put x/hk/pre-commit"},
        {"x/.git", "repo $new", HELD, "put x/hk/pre-commit; " RELATIVE_HOOKS "~/.gitconfig"},
        {"x/.git", TEXT("gitdir: ../.git/worktrees/x"), HELD,
         "put x/hk/pre-commit; " RELATIVE_HOOKS ".git/config"},
    };

    RUN_ROWS(rows);
}

#define LINKED_WORK_TREE                                                         \
    "put was/.git 'gitdir: ../.git/worktrees/was'; put .git/worktrees/was/HEAD;" \
    "put .git/worktrees/was/commondir ../..; " RELATIVE_HOOKS ".git/config"

TEST(what_gits_settings_name_stays_guarded_whatever_becomes_of_its_records)
{
    static const struct row rows[] = {
        {"hk/pre-commit", FILE_, ORDINARY},
        {"hk/pre-commit", FILE_, HELD, RELATIVE_HOOKS ".git/config"},
        {"hk/pre-commit", TEXT("mine"), TRUSTED, RELATIVE_HOOKS ".git/config", "hk/pre-commit"},
        {"hk/pre-commit", FILE_, HELD, "put .git/config '[core]hooksPath=:(optional)hk'"},
        {"included", FILE_, HELD, "put .git/config '[include]path=../included'"},
        {"a/hk/pre-commit", FILE_, HELD, "repo a/.git; " RELATIVE_HOOKS "a/.git/config"},
        {"bare/hk/update", FILE_, HELD, "repo bare; " RELATIVE_HOOKS "~/.gitconfig"},
        {"was/hk/pre-commit", FILE_, HELD, LINKED_WORK_TREE},
        {"was/hk/pre-commit", "rm -r .git/worktrees; " FILE_, HELD, LINKED_WORK_TREE},
        {"was/hk/pre-commit", "rm was/.git; " FILE_, HELD, LINKED_WORK_TREE},
        {"was/.envrc", "rm -r was/.git .git/worktrees; " FILE_, HELD, LINKED_WORK_TREE},
    };

    RUN_ROWS(rows);
}

TEST(the_users_links_give_a_guarded_file_no_unguarded_name)
{
    static const char *const guarded[] = {"same", "a/env.sh", "b/same", "shared/settings.json"};
    static const char *const ordinary[] = {"twin", "a/plain", "shared/notes.md", "open/env.sh"};
    const char *workspace = path_join(scratch, "work");

    assert_int_equal(chdir(scratch), 0);
    shell("rm -rf work; put work/.vscode/tasks.json; cd work; ln .vscode/tasks.json same;"
          "put plain; ln plain twin; put b/.envrc; ln b/.envrc b/same; mkdir a open shared;"
          "ln -s env.sh a/.envrc; ln -s env.sh open/.envrc; ln -s ../shared a/.claude");
    assert_int_equal(chdir(workspace), 0);
    struct classifier *classifier = begin_step(workspace);
    for (size_t i = 0; i < COUNT(guarded); i++) {
        assert_int_equal(classifier_sensitivity(classifier, &tree_before_change,
                                                path_join(workspace, guarded[i]), S_IFREG),
                         SENSITIVITY_IMMEDIATE);
        assert_int_equal(classifier_sensitivity(classifier, &tree_before_change,
                                                path_join(workspace, ordinary[i]), S_IFREG),
                         SENSITIVITY_ORDINARY);
    }
    classifier_close(classifier);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_guard_covers_every_spelling_and_an_unguard_only_its_own),
        cmocka_unit_test(a_guarded_name_takes_only_trusted_content),
        cmocka_unit_test(a_link_is_as_trusted_as_its_target),
        cmocka_unit_test(every_git_folder_is_judged_at_any_depth),
        cmocka_unit_test(a_configuration_keeps_only_its_inert_keys),
        cmocka_unit_test(a_folder_becomes_a_repository_only_if_what_it_holds_is_harmless),
        cmocka_unit_test(what_gits_settings_name_stays_guarded_whatever_becomes_of_its_records),
        cmocka_unit_test(the_users_links_give_a_guarded_file_no_unguarded_name),
    };
    char name[] = "/tmp/sbx-classifier-XXXXXX";

    scratch = mkdtemp(name);
    if (!scratch)
        return 1;
    setenv("HOME", path_join(scratch, "home"), 1);
    setenv("GIT_CONFIG_NOSYSTEM", "1", 1);
    unsetenv("GIT_CONFIG_GLOBAL");
    unsetenv("XDG_CONFIG_HOME");
    unsetenv("XDG_STATE_HOME");
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    shell(arena_format("cd /; rm -rf %s", scratch));
    return failures;
}
