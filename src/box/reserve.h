/*
 * Room that is set aside on the state disk. A step can use up its blocks or its inodes, and even
 * dropping the step's files begins with writing a record.
 */
#pragma once

/* Sets aside what is missing, as far as the disk has room. */
void reserve_fill(void);
/* Frees half of what is left, so that the writes that follow cannot use up all of it. */
void reserve_spend(void);
