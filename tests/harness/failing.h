/* Makes one allocation or read fail: ours, through the linker's --wrap, and Jansson's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Counted from 1, over all threads. */
void fail_call(size_t number);

/* Stops counting, and says whether that call came. */
bool stop_failing(void);
