#include "worker/cli/advice.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/json/json.h"
#include "common/log.h"
#include "common/sizes.h"

/* A name as flags spell it: lower case with hyphens, and no dashes in front. */
typedef struct {
    char text[MAX_FLAG_NAME + 1];
} Name;

static Name name_of(Text written)
{
    Name name = {0};

    for (size_t index = 0; index < smaller(written.size, MAX_FLAG_NAME); index++) {
        char letter = written.data[index];
        name.text[index] = (char)(letter == '_' ? '-' : tolower((unsigned char)letter));
    }
    return name;
}

/* How many letters must be added, dropped, replaced or swapped with a neighbour. */
static size_t edit_distance(Text first, Text second)
{
    /* The indices are the lengths of two prefixes. */
    size_t costs[MAX_FLAG_NAME + 1][MAX_FLAG_NAME + 1] = {0};

    for (size_t row = 0; row <= first.size; row++) {
        for (size_t column = 0; column <= second.size; column++) {
            if (row == 0 || column == 0) {
                costs[row][column] = row + column;
                continue;
            }

            const char *one = &first.data[row - 1];
            const char *other = &second.data[column - 1];
            size_t cost = smaller(costs[row - 1][column], costs[row][column - 1]) + 1;

            cost = smaller(cost, costs[row - 1][column - 1] + (*one != *other));
            if (row > 1 && column > 1 && one[0] == other[-1] && one[-1] == other[0]) {
                cost = smaller(cost, costs[row - 2][column - 2] + 1);
            }
            costs[row][column] = cost;
        }
    }
    return costs[first.size][second.size];
}

/* Returns the flag that `name` misspells, or NULL. One edit is allowed, and one per 8 letters. */
static const Flag *nearest_flag(const Usage *usage, const Name *name)
{
    Text text = text_of(name->text);
    size_t too_far = 2 + text.size / 8;
    const Flag *nearest = NULL;

    for (size_t group = 0; group < usage->group_count; group++) {
        for (const Flag *flag = usage->groups[group].flags; flag->name != NULL; flag++) {
            size_t distance = edit_distance(text, text_of(flag->name));

            if (distance < too_far && flag->name[0] != '\0') {
                too_far = distance;
                nearest = flag;
            }
        }
    }
    return nearest;
}

/* Returns NULL if no other program's flag has that name. */
static const char *foreign_advice(const Usage *usage, const Name *name)
{
    for (const ForeignFlags *entry = usage->foreign; entry != NULL && entry->names != NULL;
         entry++) {
        if (name_in(name->text, entry->names)) {
            return entry->advice;
        }
    }
    return NULL;
}

Status advice_on_flag(const Usage *usage, Text argument)
{
    Name name = name_of(text_after(argument, strspn(argument.data, "-")));
    const char *advice = foreign_advice(usage, &name);
    const Flag *nearest = nearest_flag(usage, &name);

    if (advice == NULL && nearest != NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "unknown flag %.*s; did you mean --%s?",
                       (int)argument.size, argument.data, nearest->name);
    }
    return failure(STATUS_INVALID_ARGUMENT, "unknown flag %.*s; %s", (int)argument.size,
                   argument.data, advice != NULL ? advice : "see --help");
}

/* Whether a variable is known not to stand for a flag. `entry` is NAME=VALUE, less the prefix. */
static bool is_no_flag(const char *entry)
{
    static const char *const patterns[] = {
        "TOKEN=*", /* As a flag, it would show in the list of processes. */

        /* ./dev, the tests and an image's build set these. */
        "@(BUILD|RECHECK|SAMPLES|STRICT|VENV|VERSION)=*",

        /* Kubernetes sets these for each Service named polylora or polylora-SOMETHING. */
        "?(*_)SERVICE_@(HOST|PORT|PORT_*)=*",
        "?(*_)PORT=@(tcp|udp|sctp)://*",
        "?(*_)PORT_+([0-9])_@(TCP|UDP|SCTP)*",
    };

    for (size_t index = 0; index < COUNT_OF(patterns); index++) {
        if (fnmatch(patterns[index], entry, FNM_EXTMATCH) == 0) {
            return true;
        }
    }
    return false;
}

/* Warns of a variable that nothing reads. The value, which may be a secret, is never logged. */
static void check_variable(const Usage *usage, Text variable)
{
    Name name = name_of(text_after(variable, strlen(VARIABLE_PREFIX)));
    const char *advice = foreign_advice(usage, &name);
    const Flag *nearest = nearest_flag(usage, &name);
    int size = (int)variable.size;

    if (advice != NULL) {
        log_warning("%.*s is ignored; %s", size, variable.data, advice);
    } else if (nearest != NULL) {
        VariableName meant = flag_variable(nearest);

        if (!text_equals(variable, text_of(meant.text))) {
            log_warning("%.*s is ignored; did you mean %s?", size, variable.data, meant.text);
        }
    } else if (edit_distance(text_of(name.text), text_of("token")) <= 1) {
        log_warning("%.*s is ignored; did you mean POLYLORA_TOKEN?", size, variable.data);
    } else if (usage->owns_environment) {
        log_warning("%.*s is ignored; see --help", size, variable.data);
    }
}

void advice_on_variables(const Usage *usage)
{
    size_t start = strlen(VARIABLE_PREFIX);

    for (char **entry = environ; *entry != NULL; entry++) {
        if (strncasecmp(*entry, VARIABLE_PREFIX, start) == 0 && !is_no_flag(*entry + start)) {
            check_variable(usage, (Text){*entry, strcspn(*entry, "=")});
        }
    }
}
