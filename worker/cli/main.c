#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/log_queue.h"
#include "common/system.h"
#include "worker/cli/commands.h"

static const char usage[] =
    "polylora serves one model with many LoRA adapters, all in one batch.\n"
    "\n"
    "Usage: polylora COMMAND [FLAGS]\n"
    "\n"
    "  serve      Run a worker: gRPC, and the OpenAI API.\n"
    "  generate   Complete prompts, each with its own adapter, without a server.\n"
    "  inspect    Describe a model or adapter, and say whether and why it would be refused.\n"
    "\n"
    "'polylora COMMAND --help' lists a command's flags. 'polylora --version' gives the version.\n";

static Status run(const char *command, int count, char **arguments)
{
    if (strcmp(command, "serve") == 0) {
        return command_serve(count, arguments);
    }
    if (strcmp(command, "generate") == 0) {
        return command_generate(count, arguments);
    }
    if (strcmp(command, "inspect") == 0) {
        return command_inspect(count, arguments);
    }

    if (strcmp(command, "--version") == 0) {
        puts("polylora " POLYLORA_VERSION);
    } else if (strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0) {
        fputs(usage, stdout);
    } else {
        return failure(STATUS_INVALID_ARGUMENT, "unknown command '%s'; see --help", command);
    }
    return success();
}

int main(int count, char **arguments)
{
    if (count < 2) {
        fputs(usage, stderr);
        return EXIT_FAILURE;
    }

    system_limit_arenas();

    Status status = run(arguments[1], count - 2, arguments + 2);
    bool has_failed = failed(status) && status.code != STATUS_CANCELLED;

    if (has_failed) {
        log_write_line(stderr, "polylora:", status.message);
    }
    log_queue_finish();
    return has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
