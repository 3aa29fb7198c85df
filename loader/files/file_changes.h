/*
 * Checks that files have stopped changing. file_check_unchanged() sees only a write that falls
 * inside a read. These also see a writer that is between two writes, and a set of files that is
 * replaced between two reads.
 */
#pragma once

#include "loader/files/file.h"

/*
 * Waits until an open file has gone unwritten for a second. Fails if it has changed since it was
 * opened, or changes meanwhile.
 */
Status file_wait_until_quiet(const File *file);

/* The state of a set of files at one moment. */
typedef struct {
    uint64_t value;       /* A hash that changes when a file is written, replaced or removed. */
    double change_time;   /* The newest change of any kind, a chmod too, in seconds since 1970. */
    size_t first_present; /* The index of the first file that is there, or SIZE_MAX. */
    int error;            /* An errno other than "no such file", or zero. */
} Stamp;

/* Stamps the files with these names, following any links. The list of names ends with NULL. */
Stamp stamp_files(const char *folder, const char *const *names);

/* Whether nothing has changed, not even a file's mode or owner. */
bool stamps_equal(const Stamp *first, const Stamp *second);

/* Returns how much longer the files must stay as they are to count as complete: at most 1 s. */
double stamp_seconds_to_settle(const Stamp *stamp);

/* Fails if a file has been written, replaced, added or removed between the two stamps. */
Status stamp_check(Stamp before, Stamp after);
