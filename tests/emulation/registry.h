#pragma once

#include <list>

#include "tests/emulation/machine.h"

namespace emulation
{

/* The live objects of one kind. */
template <typename Object> struct Registry {
    std::list<Object> objects;

    Object *create()
    {
        counts.live_objects++;
        return &objects.emplace_back();
    }

    Object &get(const Object *handle)
    {
        for (Object &object : objects) {
            if (&object == handle) {
                return object;
            }
        }
        violation("a handle is null or destroyed; the default stream is not to be used either");
    }

    cudaError_t destroy(const Object *handle)
    {
        Call call;

        if (sticky_error == cudaSuccess) {
            get(handle);
            objects.remove_if([=](const Object &object) { return &object == handle; });
            counts.live_objects--;
        }
        return call.error;
    }
};

} // namespace emulation
