/*
 * Lets decoding streams take turns when there are more of them than rows.
 *
 * The walk decides how many rows a share gets, and always gives them to the same streams. Here they
 * go to the share's streams that have waited longest. So if 128 answers are left with 64 rows, each
 * runs in every second pass. A share that got no row at all takes turns with the others for one.
 * No stream gives its row to a less urgent one of its own share.
 */
#pragma once

#include "scheduler/queue.h"

/* `work` has the decode rows and the failures that the walk gave. Their number stays. */
void rotation_deal_rows(const Walk *walk, Resources *resources, Work *work, size_t count);
