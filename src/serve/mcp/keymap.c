#include "serve/mcp/keymap.h"

#include "util/arena.h"

#include <utf8proc.h>

/* The letter rows, in layouts 2 to 4. No keycode is spare: Chromium obeys media keys by number. */
enum {
    COLUMNS = 10,
    KEYS = 3 * COLUMNS,
    PLACES = 3 * KEYS,
};

const char *keymap_for(const char *text, struct error *error)
{
    int32_t placed[PLACES];
    const char *keys = "";
    int count = 0;

    for (ssize_t size; *text; text += size) {
        int32_t character;
        if ((size = utf8proc_iterate((const uint8_t *)text, -1, &character)) <= 0)
            break;
        int at = 0;
        while (at < count && placed[at] != character)
            at++;
        if (character < 0xa0 || at < count)
            continue;
        if (count == PLACES) {
            error_set(error, "a call types at most %d different characters beyond ASCII", count);
            return NULL;
        }
        placed[count++] = character;
        keys = arena_format("%s key <A%c%02d> {type[%d]=\"ONE_LEVEL\", symbols[%d]=[U%04X]};", keys,
                            "BCD"[at % KEYS / COLUMNS], 1 + at % COLUMNS, 2 + at / KEYS,
                            2 + at / KEYS, character);
    }
    if (!count)
        return "";
    return arena_format("xkb_keymap { xkb_keycodes { include \"evdev\" }; xkb_types { include "
                        "\"complete\" }; xkb_compat { include \"complete\" }; xkb_symbols { "
                        "include \"pc+us+inet(evdev)\" %s }; };",
                        keys);
}
