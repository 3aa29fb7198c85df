/*
 * Matches the names, lists and regexes of an adapter's config against its targets. Each mark_
 * function leaves its result in the targets' `is_matched`, and only mark_matches() keeps old marks.
 */
#pragma once

#include "loader/adapter/adapter_targets.h"

typedef struct {
    json_t *fields;
    Target *targets;
    size_t count;
    double deadline; /* Is measured in this thread's processor time. */
} Selection;

/* Starts the clock that limits all of a config's matching. */
Selection selection_start(json_t *fields, Target *targets, size_t count);

/* Sets `is_matched` on the targets whose name matches `before`, a Python regex, and `after`. */
Status mark_matches(const Selection *selection, const char *before, const char *pattern,
                    const char *after);

/* Marks what "modules_to_save" selects. With `from_a_dot`, entries are whole parts of names. */
Status mark_saved(const Selection *selection, bool from_a_dot);

/* Marks the targets whose name is listed in a field. Unless `is_whole`, its last parts will do. */
Status mark_listed(const Selection *selection, const char *field, bool is_whole);

/* Marks the targets that a field selects. The field is a list of names or one regex. */
Status mark_named(const Selection *selection, const char *field);

/* Marks the targets in which a layer's number follows the "layers_pattern". */
Status mark_in_layers(const Selection *selection);

/* Makes a set of a field's names, since a list may have one for each expert of each layer. */
Status collect_names(const Selection *selection, const char *field, json_t **names);

/* Returns what follows the first dot of a name, or NULL. */
const char *later_parts(const char *name);
