#include "worker/constraints/xgrammar/meter.h"

#include <exception>
#include <malloc.h>

namespace
{

thread_local Meter *current;

/* malloc keeps one word beside each block. */
ptrdiff_t block_size(void *memory)
{
    return memory != nullptr ? (ptrdiff_t)(malloc_usable_size(memory) + sizeof(size_t)) : 0;
}

void admit(Meter *meter, size_t size)
{
    meter->has_passed_limit |= (double)meter->bytes + (double)size > (double)meter->limit;

    /* An exception out of a destructor, while another unwinds, would end the process. */
    if ((meter->has_passed_limit || meter->is_unwanted) && std::uncaught_exceptions() == 0) {
        throw Interruption();
    }
}

} // namespace

Metering::Metering(Meter *meter)
{
    current = meter;
}

Metering::~Metering()
{
    current = nullptr;
}

void *real_new(size_t size) __asm__("__real__Znwm");
void real_delete(void *memory) noexcept __asm__("__real__ZdlPv");

/*
 * The wrappers are not hidden: the linker refuses that if a shared library calls operator new too.
 */
#pragma GCC visibility push(default)
void *metered_new(size_t size) __asm__("__wrap__Znwm");
void metered_delete(void *memory) noexcept __asm__("__wrap__ZdlPv");
void metered_sized_delete(void *memory, size_t size) noexcept __asm__("__wrap__ZdlPvm");
#pragma GCC visibility pop

void *metered_new(size_t size)
{
    if (current == nullptr) {
        return real_new(size);
    }
    admit(current, size);

    void *memory = real_new(size);
    current->bytes += block_size(memory);
    return memory;
}

void metered_delete(void *memory) noexcept
{
    if (current != nullptr) {
        current->bytes -= block_size(memory);
    }
    real_delete(memory);
}

void metered_sized_delete(void *memory, size_t /*size*/) noexcept
{
    metered_delete(memory);
}
