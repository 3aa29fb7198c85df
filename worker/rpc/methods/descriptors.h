/* The protos as reflection serves them. proto/generate.py writes the table. */
#pragma once

#include "common/buffer.h"

typedef struct {
    const char *name;
    Text descriptor;            /* A serialised FileDescriptorProto. No file imports another. */
    const char *const *symbols; /* Ends with NULL. */
} ProtoFile;

/* Ends with an entry that has no name. */
extern const ProtoFile proto_files[];
