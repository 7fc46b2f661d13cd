/* Room that is set aside on the state disk, so that a box can be applied or dropped once it is
 * full. */
#pragma once

/* Sets aside what is missing, as far as the disk has room. */
void reserve_fill(void);
/* Frees half of what is left, so that the writes that follow cannot use up all of it. */
void reserve_spend(void);
