#include "supervisor/box/file_access.h"

int box_files_open(const struct policy *policy, const struct workspace *workspace, const char *name,
                   struct box_files *files, struct error *error)
{
    struct box_client *client = box_client_new(workspace, name, false, error);

    if (!client)
        return -1;
    if (box_client_enter(client, policy, workspace, NULL, error) < 0) {
        box_client_leave(client, ENDING_UNHEARD);
        return -1;
    }
    *files = (struct box_files){client->venue.handles.items[HANDLE_ROOT], client->spec.uid,
                                client->spec.gid, client->spec.home, client};
    return 0;
}

void box_files_close(struct box_files *files)
{
    box_client_leave(files->client, ENDING_WHOLE);
    files->root = -1;
}
