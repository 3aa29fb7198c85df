/*
 * Command-line flags from tables, which also make the help text. A flag that is not given is read
 * from the environment: --kv-tokens from POLYLORA_KV_TOKENS.
 */
#pragma once

#include "common/buffer.h"

#define VARIABLE_PREFIX "POLYLORA_"

enum {
    MAX_FLAG_NAME = 48
};

/* Stores a flag's value in `target`. A switch gets NULL. */
typedef Status FlagParser(const char *value, void *target);

typedef struct {
    const char *name;  /* Without dashes. The empty name takes the positional arguments. */
    const char *value; /* What the help calls the value; NULL for a switch. */
    const char *help;  /* May have several lines. */
    FlagParser *parse;
    void *target;
    bool is_list; /* Its environment variable may have several values, separated by commas. */
} Flag;

typedef struct {
    const char *heading;
    const Flag *flags; /* Ends with an entry that has no name. */
} FlagGroup;

/* Flags of another program, which people try on this one. */
typedef struct {
    const char *names; /* The names are separated by spaces. */
    const char *advice;
} ForeignFlags;

typedef struct {
    const char *summary; /* Printed above the flags. */
    const FlagGroup *groups;
    size_t group_count;
    const ForeignFlags *foreign; /* An optional list that ends with an entry without names. */

    /* If set, warn of every unknown POLYLORA_ variable, and not only of likely misspellings. */
    bool owns_environment;
} Usage;

typedef struct {
    char text[sizeof VARIABLE_PREFIX + MAX_FLAG_NAME];
} VariableName;

VariableName flag_variable(const Flag *flag);

/* After --help it prints the help and returns CANCELLED. */
Status flags_parse(const Usage *usage, int count, char **arguments);

/* Each parser's comment gives the type of its target. */
FlagParser parse_switch;   /* bool */
FlagParser parse_string;   /* const char * */
FlagParser parse_strings;  /* Strings, to which it appends */
FlagParser parse_whole;    /* size_t */
FlagParser parse_count;    /* size_t, at least 1 */
FlagParser parse_number;   /* float, at least 0 */
FlagParser parse_positive; /* float, above 0 */

/* The values of a repeatable flag. A zeroed list is empty. */
typedef struct {
    const char **items;
    size_t count;
} Strings;

void strings_free(Strings *strings);
