#include "supervisor/terminal/screen.h"

#include <stdlib.h>
#include <string.h>

#define CSI "\033["
#define SAVE "\0337"
#define RESTORE "\0338"

static void set_modes(struct screen *screen, bool on)
{
    for (char *at = screen->sequence + 2; *at == '?' || *at == ';';) {
        long mode = strtol(at + 1, &at, 10);
        if (mode == 7)
            screen->does_not_wrap = !on;
        else if (mode == 25)
            screen->hides_cursor = !on;
        else if (mode == 47 || mode == 1047 || mode == 1049)
            screen->is_alternate = on;
    }
}

static void finish_sequence(struct screen *screen, char final)
{
    if (screen->sequence[2] == '?' && (final == 'h' || final == 'l'))
        set_modes(screen, final == 'h');
    else if (final == 'r' && strspn(screen->sequence + 2, "0123456789;") == screen->length - 3)
        memcpy(screen->margins, screen->sequence, sizeof screen->margins);
    screen->length = 0;
}

void screen_follow(struct screen *screen, const char *bytes, size_t length)
{
    for (const char *at = bytes; at < bytes + length; at++) {
        if (*at == '\033' || screen->length == sizeof screen->sequence - 1)
            screen->length = 0;
        if (*at != '\033' && !screen->length)
            continue;
        screen->sequence[screen->length++] = *at;
        screen->sequence[screen->length] = '\0';
        if (screen->length == 2 && *at == 'c')
            *screen = (struct screen){0};
        else if (screen->length == 2 && *at != '[')
            screen->length = 0;
        else if (screen->length > 2 && *at >= '@')
            finish_sequence(screen, *at);
    }
}

void screen_enter(const struct screen *screen, bool in_line, struct buffer *out)
{
    /* Ends any sequence or string that would swallow the page, or batch that would delay it. */
    buffer_add_string(out, "\030\033\\" CSI "?2026l");
    /* Both save the cursor, with its colours and character sets. */
    buffer_add_string(out, in_line || screen->is_alternate ? SAVE : CSI "?1049h");
    /* No margins. That moves the cursor. */
    buffer_format(out, CSI "?69l" CSI "r%s", in_line ? RESTORE "\r\n" : CSI "H");
    /* ASCII, wrapping, a cursor, plain keys, and no link. */
    buffer_add_string(out, "\017\033(B" CSI "?7h" CSI "?25h" CSI ">0u\033]8;;\033\\");
    /* By value, since the step can have made the palette's colours all alike. */
    buffer_add_string(out, CSI "0;38;2;255;255;255;48;2;0;0;0m");
    buffer_add_string(out, in_line ? CSI "J" : CSI "2J");
}

void screen_leave(const struct screen *screen, bool in_line, struct buffer *out)
{
    buffer_add_string(out, CSI "<u");
    if (in_line)
        buffer_format(out, SAVE "%s" RESTORE, screen->margins);
    else
        buffer_format(out, CSI "m" CSI "2J%s%s", screen->margins,
                      screen->is_alternate ? RESTORE : CSI "?1049l");
    buffer_format(out, "%s%s", screen->does_not_wrap ? CSI "?7l" : "",
                  screen->hides_cursor ? CSI "?25l" : "");
    buffer_add(out, screen->sequence, screen->length);
}
