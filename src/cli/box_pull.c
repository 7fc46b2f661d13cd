/* sbx box pull: gets an image now, and makes a tag mean what the registry has today. */
#include "cli/verbs.h"
#include "image/image.h"
#include "util/escape.h"

int box_pull(const struct options *options, struct error *error)
{
    struct image image;

    if (image_refresh(options->words[0], &image, error) < 0)
        return -1;
    image_close(&image);
    if (!options->json) {
        verb_print("%s", image.id);
        return 0;
    }
    return verb_print_json(json_pack("{si ss so}", "version", 1, "id", image.id, "layers",
                                     escape_json_list(&image.layers)),
                           error);
}
