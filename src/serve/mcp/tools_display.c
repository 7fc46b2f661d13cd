/* The tools of a box with a display. Input is a step that runs xdotool. */
#include "serve/mcp/tools_run.h"

#include "serve/mcp/keymap.h"
#include "supervisor/box/screenshot.h"
#include "util/words.h"

#include <endian.h>
#include <stdio.h>

#define SCRIPT_XDOTOOL                                                              \
    "command -v xdotool >/dev/null || { echo 'xdotool is missing (ask the user to " \
    "install the package xdotool)' >&2; exit 127; }; export LC_ALL=C.UTF-8; "

enum {
    PNG_WIDTH_AT = 16, /* and the height follows */
    MOST_TYPED = 2000, /* bytes; keys go slowly enough for a busy program to keep up */
    MOST_KEYS = 100,
};

static const struct field input_results[] = {{MESSAGES_RESULT}, {0}};

static int print_screenshot(const void *context, const struct job_ends *ends, struct error *error)
{
    const struct call *call = context;
    struct box_client files;
    BUFFER(png, CAPTURE_MAX);

    (void)ends;
    if (box_client_open_files(&files, call->box, scope()->policy, &scope()->workspace, error) < 0)
        return -1;
    int taken = screenshot_take(&files, &png, error);
    box_client_leave(&files, ENDING_WHOLE);
    if (taken == 0 && fwrite(png.data, png.length, 1, stdout) != 1)
        return fail_errno(error, "cannot pass the picture on");
    return taken;
}

static void finish_screenshot(struct call *call)
{
    const struct buffer *png = &call->job->streams[JOB_STDOUT].capture.head;
    uint32_t size[2];

    if (!job_succeeded(call->job) || png->length < PNG_WIDTH_AT + sizeof size) {
        call_refuse_for_job(call);
        return;
    }
    memcpy(size, png->data + PNG_WIDTH_AT, sizeof size);
    call_return_picture(call,
                        json_pack("{si si so}", "width", be32toh(size[0]), "height",
                                  be32toh(size[1]), "messages", call_take_messages(call->job)),
                        "image/png", png->data, png->length);
}

static int start_screenshot(struct call *call, struct error *error)
{
    const struct job_options order = {.work = print_screenshot, .context = call};

    return call_await(call, job_start(&order, error), NULL, finish_screenshot);
}

const struct tool tool_screenshot = {
    "screenshot",
    "Take a screenshot",
    "Shows the sandbox's display. It is black until you start a program on it with "
    "`start_process`. There is no window manager unless you start one.",
    TOOL_READS_ONLY | TOOL_NEEDS_DISPLAY,
    (const struct field[]){{BOX_ARGUMENT}, {0}},
    (const struct field[]){
        {"width", FIELD_INTEGER, "In pixels, which `click` counts in too.", .is_required = true},
        {"height", FIELD_INTEGER, "The same.", .is_required = true},
        {MESSAGES_RESULT},
        {0},
    },
    start_screenshot,
};

static void finish_input(struct call *call)
{
    call_answer(call, json_object());
}

static int start_input(struct call *call, const char *const *argv, struct error *error)
{
    const struct step_options step = {.box = call->box, .argv = argv, .time_ms = SHORT_STEP_MS};

    return call_await(call, scope_start_step(&step, error), NULL, finish_input);
}

/* In the order of X's numbers for them. */
static const char *const buttons[] = {"left",        "middle",      "right",        "scroll_up",
                                      "scroll_down", "scroll_left", "scroll_right", NULL};

static int start_click(struct call *call, struct error *error)
{
    static const char script[] = SCRIPT_XDOTOOL
        "exec xdotool mousemove \"$1\" \"$2\" click --delay 50 --repeat \"$3\" \"$4\"";
    const struct display *display = &scope()->policy->display;
    int button = 0;

    if (call_number(call, "x") >= display->width || call_number(call, "y") >= display->height)
        return fail(error, "that point is off the display, which is %ux%u", display->width,
                    display->height);
    while (strcmp(buttons[button], call_text(call, "button") ?: buttons[0]) != 0)
        button++;
    const char *argv[] = {"/bin/sh",
                          "-c",
                          script,
                          "click",
                          call_number_text(call, "x"),
                          call_number_text(call, "y"),
                          call_number_text(call, "count"),
                          arena_format("%d", button + 1),
                          NULL};
    return start_input(call, argv, error);
}

const struct tool tool_click = {
    "click",
    "Click or scroll",
    "Moves the pointer to a point of the sandbox's display, and clicks or turns the wheel there. "
    "To drag or hover, use `run` with `xdotool`.",
    TOOL_DESTROYS | TOOL_REACHES_OUT | TOOL_NEEDS_DISPLAY,
    (const struct field[]){
        {"x", FIELD_INTEGER, "Pixels from the left.", .is_required = true, .most = UINT16_MAX},
        {"y", FIELD_INTEGER, "Pixels from the top.", .is_required = true, .most = UINT16_MAX},
        {"button", FIELD_TEXT, "Default: left.", .choices = buttons},
        {"count", FIELD_INTEGER, "2 for a double click; or notches of the wheel.", .least = 1,
         .most = 50, .usual = 1},
        {BOX_ARGUMENT},
        {0},
    },
    input_results,
    start_click,
};

static bool is_key(const char *key)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+";

    return *key && !key[strspn(key, allowed)];
}

static int start_type(struct call *call, struct error *error)
{
    /* A run for each key, since xdotool only warns of one that it does not know, and goes on. */
    static const char script[] =
        SCRIPT_XDOTOOL "[ -z \"$2\" ] || printf %s \"$2\" | xkbcomp -w 0 - \"$DISPLAY\" || exit; "
                       "[ -z \"$1\" ] || xdotool type --delay 20 -- \"$1\" || exit; shift 2; "
                       "for key; do said=$(xdotool key -- \"$key\" 2>&1) && [ -z \"$said\" ] || "
                       "{ echo \"cannot press $key: $said\" >&2; exit 1; }; done";
    const char *text = call_text(call, "text") ?: "";
    string_list keys = call_texts(call, "keys"), argv = {0};

    if (!*text && !keys.count)
        return fail(error, "give `text`, `keys` or both");
    if (strlen(text) > MOST_TYPED || keys.count > MOST_KEYS)
        return fail(error, "a call types at most %d bytes of text and %d keys", MOST_TYPED,
                    MOST_KEYS);
    const char *keymap = keymap_for(text, error);
    if (!keymap)
        return -1;
    list_each (key, &keys)
        if (!is_key(*key))
            return fail(error, "'%.40s' is no key: write X's names, as in Return or ctrl+minus",
                        *key);
    strings_push(&argv, "/bin/sh", "-c", script, "type", text, keymap);
    list_append(&argv, &keys);
    list_push(&argv, NULL);
    return start_input(call, argv.items, error);
}

const struct tool tool_type = {
    "type",
    "Type",
    "Types `text`, and then presses each of `keys`, on the sandbox's display. Click on the window "
    "first, to give it the keyboard.",
    TOOL_DESTROYS | TOOL_REACHES_OUT | TOOL_NEEDS_DISPLAY,
    (const struct field[]){
        {"text", FIELD_TEXT, .description = "Typed as it is; at most 2000 bytes."},
        {"keys", FIELD_TEXTS,
         .description = "X's names of keys, with + for those held together: Return, Tab, Escape, "
                        "BackSpace, Down, F5, ctrl+l, ctrl+shift+t."},
        {BOX_ARGUMENT},
        {0},
    },
    input_results,
    start_type,
};
