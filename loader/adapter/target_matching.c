#include "loader/adapter/target_matching.h"

#include <stdio.h>
#include <string.h>

#include "common/cancellation.h"
#include "common/regex.h"
#include "common/system.h"

/* The limit on all of a config's matching. Real configs need a few milliseconds. */
#define MATCHING_SECONDS 2.0

enum {
    NAMES_BETWEEN_CHECKS = 64
};

Selection selection_start(json_t *fields, Target *targets, size_t count)
{
    return (Selection){fields, targets, count, system_thread_seconds() + MATCHING_SECONDS};
}

static Status check_deadline(const Selection *selection)
{
    if (system_thread_seconds() > selection->deadline) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "matching its patterns takes over %g seconds; simplify them",
                       MATCHING_SECONDS);
    }
    return cancellation_check();
}

static Status note_match(void *is_matched, size_t start, size_t end)
{
    (void)start;
    (void)end;
    *(bool *)is_matched = true;
    return success();
}

Status mark_matches(const Selection *selection, const char *before, const char *pattern,
                    const char *after)
{
    char whole[MAX_PATTERN_SIZE + 2];
    Regex *regex = NULL;

    /* Python reads this as a repetition, and PCRE2 as plain text. */
    if (strstr(pattern, "{,") != NULL) {
        return failure(STATUS_UNIMPLEMENTED, "in '%.200s', write {0,n} for {,n}", pattern);
    }
    snprintf(whole, sizeof whole, "^%s(?:%s)%s", before, pattern, after);
    TRY(regex_compile(text_of(whole), &regex));

    Status status = success();
    for (size_t site = 0; site < selection->count && !failed(status); site++) {
        Target *target = &selection->targets[site];

        status = site % NAMES_BETWEEN_CHECKS == 0 ? check_deadline(selection) : success();
        if (!failed(status) && !target->is_matched && !is_vector(target->module)) {
            status =
                regex_for_each(regex, text_of(target->name.text), note_match, &target->is_matched);
        }
    }
    regex_destroy(regex);
    return status;
}

static void clear_marks(const Selection *selection)
{
    for (size_t site = 0; site < selection->count; site++) {
        selection->targets[site].is_matched = false;
    }
}

static Status check_names(const Selection *selection, const char *field)
{
    const json_t *list = json_field(selection->fields, field);
    bool is_valid = list == NULL || json_is_array(list);

    for (size_t index = 0; index < json_array_size(list); index++) {
        is_valid = is_valid && json_is_string(json_array_get(list, index));
    }
    return is_valid ? success() : json_wrong_field(selection->fields, field, "a list of names");
}

/* Whether `entry` ends the module's name, or the name of a module around it. */
static bool ends_a_name(const char *module, const char *entry, bool from_a_dot)
{
    for (const char *found = strstr(module, entry); found != NULL && entry[0] != '\0';
         found = strstr(found + 1, entry)) {
        char after = found[strlen(entry)];

        if ((after == '\0' || after == '.') &&
            (!from_a_dot || found == module || found[-1] == '.')) {
            return true;
        }
    }
    return false;
}

Status mark_saved(const Selection *selection, bool from_a_dot)
{
    static const char field[] = "modules_to_save";
    const json_t *list = json_field(selection->fields, field);

    TRY(check_names(selection, field));
    clear_marks(selection);

    for (size_t index = 0; index < json_array_size(list); index++) {
        const char *entry = json_string_value(json_array_get(list, index));
        TRY(status_within(field, check_deadline(selection)));

        for (size_t site = 0; site < selection->count; site++) {
            Target *target = &selection->targets[site];
            target->is_matched =
                target->is_matched || ends_a_name(target->name.text, entry, from_a_dot);
        }
    }
    return success();
}

Status collect_names(const Selection *selection, const char *field, json_t **names)
{
    const json_t *list = json_field(selection->fields, field);

    TRY(check_names(selection, field));
    *names = json_object();
    for (size_t index = 0; index < json_array_size(list); index++) {
        json_object_put(names, json_text(json_array_get(list, index)), json_true());
    }
    return *names != NULL ? success() : out_of_memory("an adapter's targets");
}

const char *later_parts(const char *name)
{
    const char *dot = strchr(name, '.');

    return dot != NULL ? dot + 1 : NULL;
}

Status mark_listed(const Selection *selection, const char *field, bool is_whole)
{
    json_t *names = NULL;
    TRY(collect_names(selection, field, &names));

    for (size_t site = 0; site < selection->count; site++) {
        Target *target = &selection->targets[site];
        const char *parts = target->name.text;

        do {
            target->is_matched = json_object_get(names, parts) != NULL;
            parts = later_parts(parts);
        } while (!target->is_matched && !is_whole && parts != NULL);
    }
    json_decref(names);
    return success();
}

Status mark_named(const Selection *selection, const char *field)
{
    const char *pattern = json_string_value(json_field(selection->fields, field));

    if (pattern == NULL) {
        return mark_listed(selection, field, false);
    }
    clear_marks(selection);
    return status_within(field, mark_matches(selection, "", pattern, "\\z"));
}

Status mark_in_layers(const Selection *selection)
{
    const json_t *field = json_field(selection->fields, "layers_pattern");
    bool is_one = !json_is_array(field) || json_is_unset(field);

    if (!json_is_string(field)) {
        TRY(check_names(selection, "layers_pattern"));
    }
    clear_marks(selection);

    for (size_t index = 0; index < (is_one ? 1 : json_array_size(field)); index++) {
        const char *pattern = json_is_unset(field) ? "layers"
                              : is_one             ? json_string_value(field)
                                       : json_string_value(json_array_get(field, index));
        TRY(status_within("layers_pattern",
                          mark_matches(selection, "(?:.*\\.)?", pattern, "\\.\\d+\\.")));
    }
    return success();
}
