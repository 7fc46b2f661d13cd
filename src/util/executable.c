#include "util/executable.h"

#include <elf.h>
#include <stdio.h>
#include <string.h>

static void parse_script(const char *text, size_t length, struct executable *result)
{
    char line[EXECUTABLE_LINE] = "", *rest;

    memcpy(line, text, length < sizeof line ? length : sizeof line - 1);
    line[strcspn(line, "\n")] = '\0';
    const char *word = strtok_r(line, " \t", &rest);
    if (!word)
        return;
    snprintf(result->interpreter, sizeof result->interpreter, "%s", word);
    if (strcmp(strrchr(word, '/') ?: "", "/env") != 0)
        return;
    while ((word = strtok_r(NULL, " \t", &rest)) && (*word == '-' || strchr(word, '=')))
        continue;
    snprintf(result->through_env, sizeof result->through_env, "%s", word ?: "");
}

/* Only 64-bit programs matter: the seccomp filter kills any other. */
static void parse_elf(const char *head, size_t length, struct executable *result)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;

    memcpy(&header, head, sizeof header);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_phoff > length)
        return;
    for (size_t i = 0; i < header.e_phnum && (i + 1) * sizeof segment <= length - header.e_phoff;
         i++) {
        memcpy(&segment, head + header.e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_type == PT_INTERP) {
            result->loader_at = segment.p_offset;
            result->loader_size = segment.p_filesz;
            return;
        }
    }
}

void executable_parse(const void *head, size_t length, struct executable *result)
{
    *result = (struct executable){0};
    if (length > 2 && memcmp(head, "#!", 2) == 0)
        parse_script((const char *)head + 2, length - 2, result);
    else if (length >= sizeof(Elf64_Ehdr) && memcmp(head, ELFMAG, SELFMAG) == 0)
        parse_elf(head, length, result);
}
