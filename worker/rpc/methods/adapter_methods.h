#pragma once

#include "proto/worker.pb-c.h"
#include "worker/serving/catalogue/catalogue.h"

/* The message points into this struct and at `name`, so fill it in where it will stay. */
typedef struct {
    Wire__Adapter message;
    DigestHex digest;
    Fingerprint fingerprint;
    TextFormat *format;
} WireAdapter;

void adapter_to_wire(Catalogue *catalogue, const char *name, AdapterFacts facts,
                     WireAdapter *adapter);
void wire_adapter_free(WireAdapter *adapter);
