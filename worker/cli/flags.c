#include "worker/cli/flags.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker/cli/advice.h"

enum {
    HELP_COLUMN = 33,
    MAX_FLAGS = 64,
};

/* The arguments are read twice: first only to see which flags are there. */
typedef struct {
    const Usage *usage;
    bool is_looking;
    const Flag *given[MAX_FLAGS];
    size_t given_count;
} Reading;

static void print_flag(const Flag *flag)
{
    int width = printf("  --%s %s", flag->name, flag->value != NULL ? flag->value : "");

    for (const char *line = flag->help; *line != '\0'; width = 0) {
        int length = (int)strcspn(line, "\n");
        printf("%*s%.*s\n", HELP_COLUMN - width, "", length, line);
        line += length + (line[length] == '\n');
    }
}

static void print_help(const Usage *usage)
{
    printf("%s", usage->summary);

    for (size_t group = 0; group < usage->group_count; group++) {
        printf("\n%s:\n", usage->groups[group].heading);
        for (const Flag *flag = usage->groups[group].flags; flag->name != NULL; flag++) {
            if (flag->name[0] != '\0') {
                print_flag(flag);
            }
        }
    }
    puts("\nEach flag has a variable too, such as POLYLORA_MODEL. Commas separate a list there.");
}

static const Flag *find_flag(const Usage *usage, Text name)
{
    for (size_t group = 0; group < usage->group_count; group++) {
        for (const Flag *flag = usage->groups[group].flags; flag->name != NULL; flag++) {
            if (text_equals(name, text_of(flag->name))) {
                return flag;
            }
        }
    }
    return NULL;
}

static bool is_given(const Reading *reading, const Flag *flag)
{
    for (size_t index = 0; index < reading->given_count; index++) {
        if (reading->given[index] == flag) {
            return true;
        }
    }
    return false;
}

static Status take_value(Reading *reading, const Flag *flag, const char *value)
{
    if (!is_given(reading, flag) && reading->given_count < MAX_FLAGS) {
        reading->given[reading->given_count++] = flag;
    }
    return reading->is_looking ? success() : flag->parse(value, flag->target);
}

static Status parse_positional(Reading *reading, const char *argument)
{
    const Flag *flag = find_flag(reading->usage, text_of(""));

    if (flag == NULL) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "unexpected argument '%s'; the model goes after --model, and each "
                       "value of a list after a flag of its own",
                       argument);
    }
    return take_value(reading, flag, argument);
}

/* Takes "--name", "--name=value" or "--name value", and moves `next` past it. */
static Status parse_flag(Reading *reading, char **arguments, int count, int *next)
{
    const char *argument = arguments[(*next)++];
    size_t length = strcspn(argument, "=");
    const char *value = argument[length] == '=' ? argument + length + 1 : NULL;
    const Flag *flag = starts_with(argument, "--") && length > 2
                           ? find_flag(reading->usage, (Text){argument + 2, length - 2})
                           : NULL;

    if (flag == NULL) {
        return advice_on_flag(reading->usage, (Text){argument, length});
    }
    if (flag->value != NULL && value == NULL && *next < count) {
        value = arguments[(*next)++];
    }
    if ((flag->value != NULL) != (value != NULL)) {
        return failure(STATUS_INVALID_ARGUMENT, "--%s takes %s", flag->name,
                       flag->value != NULL ? flag->value : "no value");
    }

    char place[64];
    snprintf(place, sizeof place, "--%s", flag->name);
    return status_within(place, take_value(reading, flag, value));
}

static Status parse_arguments(Reading *reading, int count, char **arguments)
{
    bool flags_have_ended = false;

    for (int next = 0; next < count;) {
        const char *argument = arguments[next];

        if (flags_have_ended || argument[0] != '-') {
            TRY(parse_positional(reading, arguments[next++]));
        } else if (strcmp(argument, "--") == 0) {
            flags_have_ended = true;
            next++;
        } else if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
            print_help(reading->usage);
            return failure(STATUS_CANCELLED, "help was asked for");
        } else {
            TRY(parse_flag(reading, arguments, count, &next));
        }
    }
    return success();
}

/* Like arguments, the pieces last as long as the process. */
static Status parse_list(const Flag *flag, const char *list)
{
    static Strings copies;
    char *rest = strdup(list);

    if (rest == NULL || failed(parse_strings(rest, &copies))) {
        free(rest);
        return out_of_memory("the arguments");
    }
    while (rest != NULL) {
        TRY(flag->parse(strsep(&rest, ","), flag->target));
    }
    return success();
}

static Status parse_variable(const Flag *flag, const char *value)
{
    if (flag->value != NULL) {
        return flag->is_list ? parse_list(flag, value) : flag->parse(value, flag->target);
    }
    if (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0) {
        return flag->parse(NULL, flag->target);
    }
    return strcmp(value, "0") == 0 || strcasecmp(value, "false") == 0
               ? success()
               : failure(STATUS_INVALID_ARGUMENT, "'%s' is none of 1, true, 0 and false", value);
}

VariableName flag_variable(const Flag *flag)
{
    VariableName name;

    snprintf(name.text, sizeof name.text, VARIABLE_PREFIX "%s", flag->name);
    for (char *letter = name.text; *letter != '\0'; letter++) {
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
    }
    return name;
}

static Status read_variable(const Flag *flag)
{
    VariableName name = flag_variable(flag);
    const char *value = getenv(name.text);

    return value != NULL && value[0] != '\0' ? status_within(name.text, parse_variable(flag, value))
                                             : success();
}

static Status read_values(Reading *reading, int count, char **arguments)
{
    const Usage *usage = reading->usage;

    for (size_t group = 0; group < usage->group_count; group++) {
        for (const Flag *flag = usage->groups[group].flags; flag->name != NULL; flag++) {
            TRY(is_given(reading, flag) ? success() : read_variable(flag));
        }
    }

    reading->is_looking = false;
    return parse_arguments(reading, count, arguments);
}

Status flags_parse(const Usage *usage, int count, char **arguments)
{
    Reading reading = {usage, .is_looking = true};
    TRY(parse_arguments(&reading, count, arguments));

    /* The advice comes last, so that it has the format that the flags have asked of the log. */
    Status status = read_values(&reading, count, arguments);
    advice_on_variables(usage);
    return status;
}

Status parse_switch(const char *value, void *target)
{
    (void)value;
    *(bool *)target = true;
    return success();
}

Status parse_string(const char *value, void *target)
{
    *(const char **)target = value;
    return success();
}

Status parse_strings(const char *value, void *target)
{
    Strings *strings = target;
    const char **items = reallocarray(strings->items, strings->count + 1, sizeof *items);
    if (items == NULL) {
        return out_of_memory("the arguments");
    }

    items[strings->count++] = value;
    strings->items = items;
    return success();
}

void strings_free(Strings *strings)
{
    free(strings->items);
    *strings = (Strings){0};
}

Status parse_whole(const char *value, void *target)
{
    char *end = NULL;

    errno = 0;
    *(size_t *)target = strtoull(value, &end, 10);
    if (!isdigit((unsigned char)value[0]) || *end != '\0' || errno != 0) {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' is not a whole number", value);
    }
    return success();
}

Status parse_count(const char *value, void *target)
{
    TRY(parse_whole(value, target));
    return *(size_t *)target > 0 ? success()
                                 : failure(STATUS_INVALID_ARGUMENT, "it must be at least 1");
}

Status parse_number(const char *value, void *target)
{
    char *end = NULL;
    float number = strtof(value, &end);

    if (end == value || *end != '\0' || !isfinite(number) || number < 0) {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' is not a number of 0 or more", value);
    }
    *(float *)target = number;
    return success();
}

Status parse_positive(const char *value, void *target)
{
    TRY(parse_number(value, target));
    return *(float *)target > 0 ? success()
                                : failure(STATUS_INVALID_ARGUMENT, "it must be above 0");
}
