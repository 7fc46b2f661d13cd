#include "setup/project_tools.h"

#include "util/dir.h"
#include "util/path.h"
#include "util/words.h"

#include <fcntl.h>

/* What these hold says nothing of how the project itself is built. */
#define FOREIGN_FOLDERS ".* vendor third[-_]party venv testdata fixtures examples target build dist"

enum {
    MOST_DEPTH = 3, /* as in packages/@scope/name */
    MOST_FOLDERS = 5000,
};

static const struct {
    const char *profile, *signs;
} known[] = {
    {"node", "package.json pnpm-workspace.yaml"},
    {"python", "pyproject.toml uv.lock requirements*.txt setup.py Pipfile"},
    {"rust", "Cargo.toml"},
    {"go", "go.mod go.work"},
    {"java", "pom.xml gradlew build.gradle build.gradle.kts settings.gradle settings.gradle.kts"},
    {"pre-commit", ".pre-commit-config.yaml"},
    {"playwright", "playwright.config.* playwright-ct.config.*"},
};

struct folder {
    const char *name; /* with a final slash; "" for the workspace */
    unsigned depth;
};

typedef LIST(struct folder) folder_queue;

static void look_in(const char *workspace, struct folder folder, folder_queue *queue,
                    const char **signs)
{
    OWNED_DIR dir = dir_open_no_links(AT_FDCWD, path_join(workspace, folder.name));

    dir_each (entry, dir) {
        const char *name = entry->d_name;
        if (dir_entry_type(dir, entry) != DT_DIR) {
            for (size_t i = 0; i < COUNT(known); i++)
                if (!signs[i] && word_matches(name, known[i].signs, 0))
                    signs[i] = arena_format("%s%s", folder.name, name);
        } else if (folder.depth < MOST_DEPTH && queue->count < MOST_FOLDERS &&
                   !path_is_dependency_folder(name) && !word_matches(name, FOREIGN_FOLDERS, 0)) {
            list_push(queue,
                      (struct folder){arena_format("%s%s/", folder.name, name), folder.depth + 1});
        }
    }
}

project_tools project_tools_find(const char *workspace)
{
    const char *signs[COUNT(known)] = {0};
    folder_queue queue = {0};
    project_tools tools = {0};

    list_push(&queue, (struct folder){"", 0});
    for (size_t next = 0; next < queue.count; next++)
        look_in(workspace, queue.items[next], &queue, signs);
    for (size_t i = 0; i < COUNT(known); i++)
        if (signs[i])
            list_push(&tools, (struct project_tool){known[i].profile, signs[i]});
    return tools;
}
