#pragma once

#include "loader/files/file.h"

/*
 * Expands "~", "~user", "$NAME" and "${NAME}" as Python's os.path does: what is not known stays as
 * it is written. wordexp() would drop it, and would also split at spaces and match patterns.
 */
Status path_expand(const char *written, Path *path);
