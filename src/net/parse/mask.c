#include "net/parse/mask.h"

#include "util/arena.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define USUAL_SIGNS "-._~+/=%\\&#;" /* of tokens, and of the escapes below */

enum {
    SHORTEST_IN_SMALL_LETTERS = 16, /* a shorter one could be a word */
};

/* How common servers write the signs that tokens hold. */
static const struct escaping {
    enum {
        IN_URL,
        IN_JSON,
        IN_HTML,
    } place;
    const char *signs; /* in a URL those that it leaves, and elsewhere those that it escapes */
    const char *opening;
    enum {
        ITSELF,
        DECIMAL,
        SMALL_HEX,
        CAPITAL_HEX,
    } digits;
} escapings[] = {
    {IN_URL, "-._~", "%", CAPITAL_HEX},        /* most */
    {IN_URL, "-._~/", "%", CAPITAL_HEX},       /* Python */
    {IN_URL, "-._!*()", "%", SMALL_HEX},       /* .NET */
    {IN_JSON, "", "", ITSELF},                 /* most */
    {IN_JSON, "/", "\\", ITSELF},              /* PHP */
    {IN_JSON, "+<>&'`", "\\u00", CAPITAL_HEX}, /* .NET */
    {IN_JSON, "=<>&'", "\\u00", SMALL_HEX},    /* Gson */
    {IN_HTML, "+'\"", "&#", DECIMAL},          /* Go */
    {IN_HTML, "/=`", "&#x", CAPITAL_HEX},      /* Mustache */
};

_Static_assert(COUNT(escapings) + 5 == MASK_SPELLINGS, "each spelling needs its place");

/* Each costs a pass over every response, and most tokens have few that differ. */
static void insert(struct masks *masks, struct mask mask)
{
    for (const struct mask *known = masks->items; known < masks->items + masks->count; known++)
        if (known->length == mask.length && memcmp(known->real, mask.real, mask.length) == 0)
            return;
    size_t at = masks->count++;

    for (; at && masks->items[at - 1].length < mask.length; at--)
        masks->items[at] = masks->items[at - 1];
    masks->items[at] = mask;
}

/* Only the digits that depend on no neighbouring byte. The first `skipped` bits are left out. */
static size_t spell_base64(const char *bytes, size_t length, size_t skipped, char *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t count = 0;

    for (size_t bit = skipped; bit + 6 <= 8 * length; bit += 6) {
        unsigned pair = (unsigned char)bytes[bit / 8] << 8 | (unsigned char)bytes[(bit + 5) / 8];
        out[count++] = digits[pair >> (10 - bit % 8) & 63];
    }
    return count;
}

static char *put_escape(char *at, const struct escaping *how, unsigned char byte)
{
    at = stpcpy(at, how->opening);
    at += snprintf(at, sizeof "255",
                   how->digits == ITSELF      ? "%c"
                   : how->digits == DECIMAL   ? "%d"
                   : how->digits == SMALL_HEX ? "%02x"
                                              : "%02X",
                   byte);
    return how->place == IN_HTML ? stpcpy(at, ";") : at;
}

static size_t spell_escaped(const struct mask *value, const struct escaping *how, char *out)
{
    char *at = out;

    for (size_t i = 0; i < value->length; i++) {
        unsigned char byte = value->real[i];
        bool is_listed = strchr(how->signs, byte);
        if (how->place == IN_URL ? !isalnum(byte) && !is_listed : is_listed)
            at = put_escape(at, how, byte);
        else if (how->place == IN_JSON && strchr("\"\\", byte))
            at = mempcpy(at, (char[]){'\\', (char)byte}, 2);
        else if (how->place == IN_HTML && strchr("&<>", byte))
            at = stpcpy(at, byte == '&' ? "&amp;" : byte == '<' ? "&lt;" : "&gt;");
        else
            *at++ = (char)byte;
    }
    return at - out;
}

/* The spelling is at `room`. What is shown for it is the placeholder, filled out to its length. */
static char *add_filled(struct masks *masks, const struct mask *value, char *room, size_t length)
{
    memset(mempcpy(room + length, value->shown, value->length), '_', length - value->length);
    insert(masks, (struct mask){room, room + length, length});
    return room + 2 * length;
}

void masks_add(struct masks *masks, const struct mask *value, char *room)
{
    size_t length;

    insert(masks, *value);
    for (size_t skipped = 0; skipped < 6; skipped += 2, room += 2 * length) {
        length = spell_base64(value->real, value->length, skipped, room);
        spell_base64(value->shown, value->length, skipped, room + length);
        insert(masks, (struct mask){room, room + length, length});
    }
    for (size_t i = 0; i < COUNT(escapings); i++)
        room = add_filled(masks, value, room, spell_escaped(value, &escapings[i], room));
    if (value->length < SHORTEST_IN_SMALL_LETTERS)
        return;
    for (size_t i = 0; i < value->length; i++)
        room[i] = (char)tolower((unsigned char)value->real[i]);
    add_filled(masks, value, room, value->length);
}

bool mask_replace(const struct mask *mask, char *bytes, size_t length, size_t limit)
{
    bool has_found = false;

    for (char *at = bytes;
         (at = memmem(at, bytes + length - at, mask->real, mask->length)) && at < bytes + limit;
         at += mask->length) {
        memcpy(at, mask->shown, mask->length);
        has_found = true;
    }
    return has_found;
}

/* The first place from which all that is left is a secret's start, or `length`. */
static size_t find_unfinished(const struct masks *masks, const char *bytes, size_t length)
{
    size_t first = length;

    for (; masks; masks = masks->next)
        for (size_t i = 0; i < masks->count; i++) {
            const struct mask *mask = &masks->items[i];
            for (size_t at = length < mask->length ? 0 : length - mask->length + 1; at < first;
                 at++)
                if (bytes[at] == *mask->real && memcmp(bytes + at, mask->real, length - at) == 0)
                    first = at;
        }
    return first;
}

size_t masks_apply(const struct masks *masks, char *bytes, size_t length, bool is_last)
{
    /* A replacement can reach into the unfinished end, which then has to be looked at again. */
    for (size_t done = 0;;) {
        char *rest = bytes + done;
        size_t left = length - done, safe = is_last ? left : find_unfinished(masks, rest, left);
        if (!safe)
            return done;
        for (const struct masks *set = masks; set; set = set->next)
            for (size_t i = 0; i < set->count; i++)
                mask_replace(&set->items[i], rest, left, safe);
        done += safe;
    }
}

static bool may_be_in_secret(const struct masks *masks, char byte)
{
    if (isalnum((unsigned char)byte) || (byte && strchr(USUAL_SIGNS, byte)))
        return true;
    for (; masks; masks = masks->next)
        for (size_t i = 0; i < masks->count; i++)
            if (memchr(masks->items[i].real, byte, masks->items[i].length))
                return true;
    return false;
}

size_t masks_last_word(const struct masks *masks, const char *bytes, size_t length)
{
    size_t longest = 0, count = 0;

    for (const struct masks *set = masks; set; set = set->next)
        if (set->count && set->items[0].length > longest)
            longest = set->items[0].length;
    while (count < length && count + 1 < longest &&
           may_be_in_secret(masks, bytes[length - count - 1]))
        count++;
    return count;
}
