/* Finds the subschemas that `$ref` names, and the JSON pointers that refusals show. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker/constraints/schema/compiler.h"

/* Returns a subschema's `$id`, which draft 4 calls `id`. */
static Text id_of(const json_t *source)
{
    const json_t *id = json_field(source, "$id");

    return json_text(id != NULL ? id : json_field(source, "id"));
}

/* The part of a URI before its '#'. */
static Text document_of(Text uri)
{
    const char *sign = uri.size > 0 ? memchr(uri.data, '#', uri.size) : NULL;

    return (Text){uri.data, sign != NULL ? (size_t)(sign - uri.data) : uri.size};
}

static void **resource_slot(Compiler *compiler, const json_t *source)
{
    uintptr_t key = (uintptr_t)source;

    return table_slot(compiler->workspace, &compiler->resources,
                      (Text){(const char *)&key, sizeof key});
}

/* NOLINTBEGIN(misc-no-recursion): JSON nests, up to Jansson's limit. */
static void index_value(Compiler *compiler, json_t *value, json_t *resource)
{
    workspace_spend(compiler->workspace, 10);
    if (id_of(value).size > 0 || json_is_string(json_field(value, "$anchor"))) {
        LIST_PUSH(compiler->workspace, compiler->identified, value);
        resource = document_of(id_of(value)).size > 0 ? value : resource;
    }
    if (resource != compiler->root && json_field(value, "$ref") != NULL) {
        *resource_slot(compiler, value) = resource;
    }

    for (size_t index = 0; index < json_array_size(value); index++) {
        index_value(compiler, json_array_get(value, index), resource);
    }
    for (void *at = json_object_iter(value); at != NULL; at = json_object_iter_next(value, at)) {
        index_value(compiler, json_object_iter_value(at), resource);
    }
}

/* Puts a step before a pointer, escaped. A pointer that does not fit loses its end. */
__attribute__((noinline)) static void prepend_step(Pointer *pointer, const char *name, size_t index)
{
    Pointer longer = {"/"};
    size_t size = 1;

    if (name == NULL) {
        size += (size_t)snprintf(longer.text + 1, sizeof longer.text - 1, "%zu", index);
    }
    for (; name != NULL && *name != '\0' && size + 3 < sizeof longer.text; name++) {
        const char *escape = *name == '~' ? "~0" : *name == '/' ? "~1" : NULL;

        memcpy(longer.text + size, escape != NULL ? escape : name, escape != NULL ? 2 : 1);
        size += escape != NULL ? 2 : 1;
    }
    memcpy(longer.text + size, pointer->text, sizeof longer.text - size - 1);
    *pointer = longer;
}

bool find_pointer(json_t *root, const json_t *source, Pointer *pointer)
{
    for (size_t index = 0; index < json_array_size(root); index++) {
        if (find_pointer(json_array_get(root, index), source, pointer)) {
            prepend_step(pointer, NULL, index);
            return true;
        }
    }
    for (void *at = json_object_iter(root); at != NULL; at = json_object_iter_next(root, at)) {
        if (find_pointer(json_object_iter_value(at), source, pointer)) {
            prepend_step(pointer, json_object_iter_key(at), 0);
            return true;
        }
    }
    return root == source;
}
/* NOLINTEND(misc-no-recursion) */

/* A relative URI is taken to name the subschema whose `$id` ends with it. */
static bool names_document(Text name, const json_t *source)
{
    Text document = document_of(id_of(source));

    return text_equals(name, document) ||
           (document.size > name.size && document.data[document.size - name.size - 1] == '/' &&
            text_equals(name, text_after(document, document.size - name.size)));
}

static bool names_anchor(Text name, const json_t *source)
{
    Text id = id_of(source);

    return text_equals(name, json_text(json_field(source, "$anchor"))) ||
           (text_starts_with(id, text_of("#")) && text_equals(name, text_after(id, 1)));
}

/* Returns the subschema with this name, or NULL unless there is exactly one. */
static json_t *find_named(Compiler *compiler, Text name, bool (*names)(Text, const json_t *))
{
    json_t *found = NULL;
    size_t count = 0;

    workspace_spend(compiler->workspace, 5 * compiler->identified.count);
    for (size_t index = 0; index < compiler->identified.count; index++) {
        if (names(name, compiler->identified.items[index])) {
            found = compiler->identified.items[index];
            count++;
        }
    }
    return count == 1 ? found : NULL;
}

static json_t *child_named(json_t *parent, const char *name)
{
    char *end = NULL;
    size_t index = strtoul(name, &end, 10);

    if (json_is_array(parent)) {
        return isdigit((uint8_t)name[0]) && *end == '\0' ? json_array_get(parent, index) : NULL;
    }
    return json_object_get(parent, name);
}

/* `pointer` starts with a slash, and has its percent escapes decoded. */
static json_t *follow_pointer(Compiler *compiler, json_t *value, const char *pointer)
{
    char *name = workspace_borrow(compiler->workspace, strlen(pointer), 1);

    while (*pointer == '/') {
        size_t size = 0;

        for (pointer++; *pointer != '/' && *pointer != '\0'; pointer++) {
            bool is_escape = pointer[0] == '~' && (pointer[1] == '0' || pointer[1] == '1');

            pointer += is_escape;
            name[size++] = *(is_escape ? &"~/"[*pointer - '0'] : pointer);
        }
        name[size] = '\0';
        value = child_named(value, name);
    }
    return value;
}

static const char *decode_percents(Compiler *compiler, Text text)
{
    char *decoded = workspace_borrow(compiler->workspace, text.size + 1, 1);
    size_t size = 0;

    for (const char *next = text.data; next < text.data + text.size; next++) {
        if (next[0] == '%' && isxdigit((uint8_t)next[1]) && isxdigit((uint8_t)next[2])) {
            decoded[size++] = (char)strtoul((char[]){next[1], next[2], '\0'}, NULL, 16);
            next += 2;
        } else {
            decoded[size++] = *next;
        }
    }
    return decoded;
}

static json_t *find_fragment(Compiler *compiler, json_t *document, const char *fragment)
{
    if (document == NULL || fragment[0] == '\0') {
        return document;
    }
    return fragment[0] == '/' ? follow_pointer(compiler, document, fragment)
                              : find_named(compiler, text_of(fragment), names_anchor);
}

json_t *reference_target(Compiler *compiler, const json_t *source)
{
    Text uri = json_text(json_field(source, "$ref"));
    Text document = document_of(uri);
    const char *fragment =
        decode_percents(compiler, text_after(uri, smaller(document.size + 1, uri.size)));

    if (!compiler->is_indexed) {
        compiler->is_indexed = true;
        index_value(compiler, compiler->root, compiler->root);
    }
    if (document.size > 0) {
        return find_fragment(compiler, find_named(compiler, document, names_document), fragment);
    }

    /* Many schemas use `$id` as a mere label, and write their pointers from the root. */
    json_t *target = find_fragment(compiler, *resource_slot(compiler, source), fragment);
    return target != NULL ? target : find_fragment(compiler, compiler->root, fragment);
}
