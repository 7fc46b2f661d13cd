/*
 * `sbx help --complete WORD...`: what the last word could be, from the tables that parse it. The
 * scripts in packaging/ only pass the answer to their shell. Its first line is one of
 *
 *     words 0       nothing but the lines below
 *     files N       also file names, after the first N characters of the word
 *     folders N     the same, with folders only
 *     command N     also whatever completes the command that begins at word N, counted from 1
 *
 * and each further line is a whole word, a tab and a description.
 */
#pragma once

/* It reads no profile, so a project that is not trusted has no say. */
int complete_print(int count, char **words);
