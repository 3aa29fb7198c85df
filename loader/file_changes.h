/*
 * Files that someone is still putting in place. file_check_unchanged() sees a write that falls
 * inside a read. These see a writer that is between two writes, and a set of files that is
 * replaced between two reads.
 */
#pragma once

#include "loader/file.h"

/* Whether there is a run of zero bytes, which is how preallocated space reads until it is written.
 */
bool has_blank_space(Text bytes);

/*
 * For a file of weights that has been read: file_check_unchanged(), and a refusal if its blank
 * space is yet to be written. Zeros are valid weights too, so where there is doubt it watches the
 * file until that has been left alone for a second.
 */
Status file_check_complete(const File *file, bool is_partly_blank);

/* It differs once one of the files has been written, replaced, added or removed. */
typedef struct {
    uint64_t value;
} Stamp;

/* Of the files with these names, at the far end of any links. The list ends with NULL. */
Stamp stamp_files(const char *folder, const char *const *names);

/* Fails if the stamps differ. */
Status stamp_check(Stamp before, Stamp after);
