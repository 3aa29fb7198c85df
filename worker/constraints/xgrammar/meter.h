/*
 * Counts the memory that C++ code allocates on one thread, and can end that code from inside an
 * allocation. The linker sends operator new and operator delete here: see meson.build.
 *
 * XGrammar's own figure for a grammar's size cannot be used, since it leaves out vectors' spare
 * room, names and several tables.
 */
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

/* Interruption does not derive from std::exception, because XGrammar catches those and goes on. */
struct Interruption {
};

struct Meter {
    ptrdiff_t limit = PTRDIFF_MAX;
    ptrdiff_t bytes = 0; /* The bytes allocated and not freed, including malloc's overhead. */
    bool has_passed_limit = false;
    std::atomic<bool> is_unwanted{false};
};

/*
 * While a Metering lives, its thread's allocations are counted. They throw Interruption once they
 * pass the meter's limit, or `is_unwanted` is set.
 */
struct Metering {
    explicit Metering(Meter *meter);
    ~Metering();
};
