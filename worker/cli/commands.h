/* Each command gets the arguments after its name. CANCELLED is an early end that is no error. */
#pragma once

#include "common/status.h"

Status command_serve(int count, char **arguments);
Status command_generate(int count, char **arguments);
Status command_inspect(int count, char **arguments);
