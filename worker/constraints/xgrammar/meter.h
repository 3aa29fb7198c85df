/*
 * Counts the memory that C++ code allocates on one thread, and can end that code from inside an
 * allocation. The linker sends operator new and operator delete here: see meson.build.
 *
 * XGrammar's own figure for a grammar leaves out vectors' spare room, names and several tables.
 */
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

/* This is no std::exception, because XGrammar catches those and goes on. */
struct Interruption {
};

struct Meter {
    ptrdiff_t limit = PTRDIFF_MAX;
    ptrdiff_t bytes = 0; /* Allocated and not freed, with what malloc adds. */
    bool has_passed_limit = false;
    std::atomic<bool> is_unwanted{false};
};

/* While this lives, its thread's allocations throw Interruption if too large or unwanted. */
struct Metering {
    explicit Metering(Meter *meter);
    ~Metering();
};
