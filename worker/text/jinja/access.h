/*
 * Attributes, subscripts and slices, as Jinja's sandbox has them.
 *
 * `a.b` tries Python's attribute and then the key, and `a['b']` the other way round. So
 * `schema.items` is always the method, and `schema['items']` is too if there is no such key.
 * Whatever is not there is undefined.
 */
#pragma once

#include "worker/text/jinja/values.h"

/* The name is a string. */
const Value *get_attribute(Jinja *jinja, const Value *subject, const Value *name);
const Value *get_item(Jinja *jinja, const Value *subject, const Value *key);

/* Python's own attribute, never a key. NULL if there is none. */
const Value *find_attribute(Jinja *jinja, const Value *subject, const Value *name);

/* Each bound is an integer or none. */
const Value *get_slice(Jinja *jinja, const Value *subject, const Value *start, const Value *stop,
                       const Value *step);

size_t length_of(Jinja *jinja, const Value *value);

/* Whether it is the name of a method that changes a list or a mapping. The sandbox hides those. */
bool is_mutating_method(ValueKind kind, Text name);

/* Namespaces take no names that start with an underscore. */
void set_attribute(Jinja *jinja, const Value *namespace, const Value *name, const Value *value);
