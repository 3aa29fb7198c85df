/* polylora inspect */
#include <stdlib.h>

#include "common/log.h"
#include "worker/cli/commands.h"
#include "worker/cli/startup.h"
#include "worker/model/report.h"

static const char summary[] =
    "Usage: polylora inspect PATH [--model DIR_OR_HUB_NAME] [FLAGS]\n"
    "\n"
    "Describes a model, an adapter or one of their JSON files, and says whether and why a worker\n"
    "would refuse it. It reads every weight, but holds none of a model's. The exit status is 1\n"
    "for a refusal.\n";

static void print_field(const char *name, const json_t *value)
{
    char label[32];
    Buffer text = {0};

    snprintf(label, sizeof label, "%-22s", name);
    if (ends_with(name, "_bytes") && json_integer_value(value) >= (json_int_t)MEBIBYTE) {
        printf("%s %" JSON_INTEGER_FORMAT " (%.1f MiB)\n", label, json_integer_value(value),
               json_number_value(value) / MEBIBYTE);
        return;
    }

    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t index = 0; index < count; index++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, index) : value;
        char *dumped = json_dumps(item, JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
        Text shown = json_is_string(item) || dumped == NULL ? json_text(item) : text_of(dumped);

        buffer_append(&text, ", ", index > 0 ? 2 : 0);
        buffer_append(&text, shown.data, shown.size);
        free(dumped);
    }
    log_write_line(stdout, label, count > 0 ? text_of_buffer(&text).data : "none");
    buffer_free(&text);
}

static void print_report(json_t *report, bool as_json)
{
    const char *name = NULL;
    json_t *value = NULL;

    if (as_json) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(7));
        putchar('\n');
        return;
    }
    json_object_foreach (report, name, value) {
        print_field(name, value);
    }
}

static Status parse_path(const char *value, void *target)
{
    if (*(const char **)target != NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "unexpected argument '%s'; give one PATH", value);
    }
    return parse_string(value, target);
}

Status command_inspect(int count, char **arguments)
{
    const char *path = NULL;
    const char *base = NULL;
    bool as_json = false;
    AdapterOptions options = {0};
    const Flag flags[] = {
        {"", "PATH", "", parse_path, &path},
        {"model", "DIR_OR_HUB_NAME", "Check the adapter against this base model.", parse_string,
         &base},
        alpha_is_rank_flag(&options),
        allow_other_base_flag(&options),
        {"json", NULL, "Print one JSON object.", parse_switch, &as_json},
        {0},
    };

    TRY(flags_parse(&(Usage){summary, &(FlagGroup){"Flags", flags}, 1}, count, arguments));
    if (path == NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "there is no PATH to inspect; see --help");
    }

    log_enable(LOG_WARNINGS);
    json_t *report = json_object();
    Status status = report_on(path, base, &options, report);

    json_object_set_new(report, "accepted", json_boolean(!failed(status)));
    if (failed(status)) {
        json_object_set_new(report, "code", json_integer(status.code));
        json_object_set_new(report, "reason", json_string(status.message));
    }
    print_report(report, as_json);
    json_decref(report);

    fflush(stdout);
    return failed(status) ? failure(status.code, "it would be refused") : success();
}
