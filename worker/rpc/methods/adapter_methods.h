/* Describes a loaded adapter as the Adapter message of worker.proto. */
#pragma once

#include "proto/worker.pb-c.h"
#include "worker/serving/catalogue/catalogue.h"

/*
 * An Adapter message with the storage that it points into. Do not move it once it is filled in. The
 * message also borrows the `name` that adapter_to_wire gets.
 */
typedef struct {
    Wire__Adapter message;
    DigestHex digest;
    Fingerprint fingerprint;
    TextFormat *format;
} WireAdapter;

void adapter_to_wire(Catalogue *catalogue, const char *name, AdapterFacts facts,
                     WireAdapter *adapter);
void wire_adapter_free(WireAdapter *adapter);
