/*
 * Attributes, subscripts and slices, as Jinja's sandbox has them.
 *
 * `a.b` tries Python's attribute and then the key, and `a['b']` the other way round. So
 * `schema.items` is always the method, and `schema['items']` is too if there is no such key.
 * Whatever is not there is undefined.
 */
#pragma once

#include "worker/text/jinja/values.h"

/* get_attribute is `subject.name`, where `name` is a string. get_item is `subject[key]`. */
const Value *get_attribute(Jinja *jinja, const Value *subject, const Value *name);
const Value *get_item(Jinja *jinja, const Value *subject, const Value *key);

/* Looks only for Python's attribute, never for a key. Returns NULL if there is none. */
const Value *find_attribute(Jinja *jinja, const Value *subject, const Value *name);

/* Evaluates `subject[start:stop:step]`. Each bound must be an integer or none. */
const Value *get_slice(Jinja *jinja, const Value *subject, const Value *start, const Value *stop,
                       const Value *step);

size_t length_of(Jinja *jinja, const Value *value);

/* Whether `name` is a method that changes a list or a mapping. The sandbox hides those. */
bool is_mutating_method(ValueKind kind, Text name);

/* Sets a namespace's attribute. A name that starts with an underscore fails. */
void set_attribute(Jinja *jinja, const Value *namespace, const Value *name, const Value *value);
