/*
 * Runs a compile within limits.
 *
 * XGrammar compiles in one call, which a few lines can keep busy for minutes and gigabytes, and
 * which recurses once for each rule of a chain. So the call gets a thread with a large stack, and
 * is ended from inside one of its allocations when it passes a limit or is no longer wanted.
 */
#pragma once

#include <functional>
#include <future>

#include "worker/constraints/xgrammar/xgrammar.h"

/*
 * Runs `work`, and throws what it throws. `kept_bytes` gets what `work` allocated and did not free.
 */
Status run_bounded(const std::function<void()> &work, size_t source_size, XgAllowance *allowance,
                   size_t *kept_bytes);
