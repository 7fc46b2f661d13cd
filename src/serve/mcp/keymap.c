#include "serve/mcp/keymap.h"

#include "util/arena.h"

#include <stdint.h>

/* The letter rows, in layouts 2 to 4. No keycode is spare: Chromium obeys media keys by number. */
enum {
    COLUMNS = 10,
    KEYS = 3 * COLUMNS,
    PLACES = 3 * KEYS,
};

static uint32_t next_character(const char **text)
{
    uint32_t character = (uint8_t) * (*text)++;

    if (character >= 0x80)
        character &= character >= 0xf0 ? 0x07 : character >= 0xe0 ? 0x0f : 0x1f;
    while ((**text & 0xc0) == 0x80)
        character = character << 6 | (*(*text)++ & 0x3f);
    return character;
}

const char *keymap_for(const char *text, struct error *error)
{
    uint32_t placed[PLACES];
    const char *keys = "";
    int count = 0;

    while (*text) {
        uint32_t character = next_character(&text);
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
