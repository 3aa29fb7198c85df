/*
 * Files that someone is still putting in place. file_check_unchanged() sees a write that falls
 * inside a read. These see a writer that is between two writes, and a set of files that is
 * replaced between two reads.
 */
#pragma once

#include "loader/files/file.h"

/* Whether there is a run of zero bytes, which is how preallocated space reads until it is written.
 */
bool has_blank_space(Text bytes);

/*
 * For a file of weights that has been read: file_check_unchanged(), and a refusal if its blank
 * space is yet to be written. Zeros are valid weights too, so where there is doubt it watches the
 * file until that has been left alone for a second.
 */
Status file_check_complete(const File *file, bool is_partly_blank);

/* The state of a set of files at one moment. */
typedef struct {
    uint64_t value;       /* It differs once a file has been written, replaced, added or removed. */
    double change_time;   /* The newest change of any kind, a chmod too, in seconds since 1970. */
    size_t first_present; /* The index of the first file that is there, or SIZE_MAX. */
    int error;            /* An errno other than "no such file", or zero. */
} Stamp;

/* Of the files with these names, at the far end of any links. The list ends with NULL. */
Stamp stamp_files(const char *folder, const char *const *names);

/* Whether nothing has changed, not even a file's mode or owner. */
bool stamps_equal(const Stamp *first, const Stamp *second);

/* For how much longer the files must stay as they are to count as complete. It is at most 1 s. */
double stamp_seconds_to_settle(const Stamp *stamp);

/* Fails if a file has been written, replaced, added or removed between the two. */
Status stamp_check(Stamp before, Stamp after);
