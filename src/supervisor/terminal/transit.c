#include "supervisor/terminal/transit.h"

#include <string.h>

static void add_echo(struct buffer *echo, unsigned char key, const struct termios *modes)
{
    if (!(modes->c_lflag & ECHO))
        return;
    if (key == '\n')
        buffer_add_string(echo, modes->c_oflag & OPOST && modes->c_oflag & ONLCR ? "\r\n" : "\n");
    else if ((key < ' ' || key == 0x7f) && key != '\t' && modes->c_lflag & ECHOCTL)
        buffer_format(echo, "^%c", key ^ 0x40);
    else
        buffer_add(echo, &key, 1);
}

static bool is_special(unsigned char key, const struct termios *modes)
{
    static const int special[] = {VINTR, VQUIT,   VSUSP,    VERASE, VKILL, VEOF,
                                  VSTOP, VWERASE, VREPRINT, VLNEXT, VSTART};

    for (size_t i = 0; i < sizeof special / sizeof *special; i++)
        if (key && key == modes->c_cc[special[i]])
            return true;
    return key == '\r';
}

void transit_retype(const char *line, size_t length, const struct termios *modes,
                    struct buffer *keys, struct buffer *echo)
{
    bool quotes = modes->c_lflag & ICANON && modes->c_lflag & IEXTEN && modes->c_cc[VLNEXT];

    for (size_t i = 0; i < length; i++) {
        if (quotes && is_special(line[i], modes)) {
            buffer_add(keys, &modes->c_cc[VLNEXT], 1);
            if (modes->c_lflag & ECHO && modes->c_lflag & ECHOCTL)
                buffer_add_string(echo, "^\b");
        }
        buffer_add(keys, &line[i], 1);
        add_echo(echo, line[i], modes);
    }
    if (!length || (line[length - 1] != '\n' && modes->c_lflag & ICANON))
        buffer_add(keys, &modes->c_cc[VEOF], 1);
}

static void cut(struct buffer *buffer, char *at, size_t length)
{
    buffer->length -= length;
    memmove(at, at + length, buffer->length + 1 - (size_t)(at - buffer->data));
}

void transit_drop_echo(struct buffer *output, struct buffer *echo)
{
    size_t length = echo->length < output->length ? echo->length : output->length;

    if (!length)
        return;
    char *found = memmem(output->data, output->length, echo->data, length);
    if (found)
        cut(output, found, length);
    /* A wrong guess shows the line twice, which is better than cutting later output. */
    buffer_consume(echo, found ? length : echo->length);
}

void transit_drop_returns(struct buffer *output)
{
    size_t kept = 0;

    for (size_t i = 0; i < output->length; i++)
        if (output->data[i] != '\r' || output->data[i + 1] != '\n')
            output->data[kept++] = output->data[i];
    if (kept < output->length)
        cut(output, output->data + kept, output->length - kept);
}
