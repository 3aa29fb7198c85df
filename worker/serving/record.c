#include "worker/serving/record.h"

#include <inttypes.h>
#include <math.h>

#include "common/log.h"

static bool is_usable_id(Text id)
{
    for (size_t index = 0; index < id.size; index++) {
        if (id.data[index] < ' ' || id.data[index] > '~') {
            return false;
        }
    }
    return id.size > 0 && id.size <= MAX_REQUEST_ID;
}

void record_begin(RequestRecord *record, const Serving *serving, Text id)
{
    *record = (RequestRecord){serving, .route = UNKNOWN_ROUTE, .start = system_seconds()};

    if (is_usable_id(id)) {
        memcpy(record->id, id.data, id.size);
    } else {
        snprintf(record->id, sizeof record->id, "%016" PRIx64, system_random());
    }
}

void record_name_adapter(RequestRecord *record, const char *adapter)
{
    snprintf(record->adapter, sizeof record->adapter, "%s",
             serving_model_name(record->serving, adapter));
}

void record_add_answer(RequestRecord *record, const char *adapter, const AnswerUsage *usage)
{
    AnswerUsage *total = &record->usage;

    record_name_adapter(record, adapter);
    usage_count_answer(record->serving->usage_table, record->adapter, usage, system_seconds());

    if (usage->prompt_tokens > 0 &&
        (total->prompt_tokens == 0 || usage->first_token_seconds < total->first_token_seconds)) {
        total->first_token_seconds = usage->first_token_seconds;
        total->queue_seconds = usage->queue_seconds;
    }
    total->prompt_tokens += usage->prompt_tokens;
    total->cached_tokens += usage->cached_tokens;
    total->generated_tokens += usage->generated_tokens;
    record->prompt_count++;
}

void record_note_failure(RequestRecord *record, const Status *status)
{
    if (failed(*status) && !failed(record->fault)) {
        record->fault = *status;
    }
}

/* A name that is not loaded must not take a label. */
static void count_refusal(const RequestRecord *record, double now)
{
    const Serving *serving = record->serving;
    TextFormat *format = catalogue_version(serving->catalogue, record->adapter).format;

    if (format != NULL || strcmp(record->adapter, serving->model_name) == 0) {
        usage_count_refusal(serving->usage_table, record->adapter, now);
    }
    text_format_release(format);
}

/* A message about bad input may quote that input. */
static const char *reason_of(const Status *fault)
{
    switch (fault->code) {
    case STATUS_INVALID_ARGUMENT:
        return "invalid input";
    case STATUS_UNIMPLEMENTED:
        return "not supported";
    case STATUS_FAILED_PRECONDITION:
        return "failed precondition";
    default:
        return fault->message;
    }
}

static double to_millisecond(double seconds)
{
    return round(seconds * 1e3) / 1e3;
}

typedef struct {
    LogField items[MAX_LOG_FIELDS];
    size_t count;
} Fields;

static void add_text(Fields *fields, const char *name, const char *text)
{
    if (text[0] != '\0') {
        fields->items[fields->count++] = (LogField){name, text};
    }
}

static void add_number(Fields *fields, const char *name, double number)
{
    fields->items[fields->count++] = (LogField){name, .number = number};
}

static void describe(const RequestRecord *record, const char *status, double now, Fields *fields)
{
    const AnswerUsage *usage = &record->usage;

    add_text(fields, "id", record->id);
    add_text(fields, "route", record->route);
    add_text(fields, "status", status);
    add_text(fields, "adapter", record->adapter);

    if (record->prompt_count > 0) {
        add_number(fields, "prompts", (double)record->prompt_count);
        add_number(fields, "prompt_tokens", (double)usage->prompt_tokens);
        add_number(fields, "cached_tokens", (double)usage->cached_tokens);
        add_number(fields, "generated_tokens", (double)usage->generated_tokens);
    }
    if (usage->prompt_tokens > 0) {
        add_number(fields, "queue_seconds", to_millisecond(usage->queue_seconds));
        add_number(fields, "first_token_seconds", to_millisecond(usage->first_token_seconds));
    }
    add_number(fields, "seconds", to_millisecond(now - record->start));

    if (failed(record->fault)) {
        add_text(fields, "reason", reason_of(&record->fault));
        add_text(fields, "parameter", record->fault.parameter);
    }
}

void record_end(const RequestRecord *record, const char *status)
{
    UsageTable *usage_table = record->serving->usage_table;
    bool has_failed = failed(record->fault) && record->fault.code != STATUS_CANCELLED;
    double now = system_seconds();
    size_t skipped = 0;
    Fields fields = {0};

    usage_count_request(usage_table, record->route, status);
    if (has_failed && record->prompt_count == 0 && record->adapter[0] != '\0') {
        count_refusal(record, now);
    }

    if (record->is_probe || !(usage_options(usage_table)->logs_requests ||
                              (has_failed && usage_allows_line(usage_table, now, &skipped)))) {
        return;
    }

    describe(record, status, now, &fields);
    if (skipped > 0) {
        add_number(&fields, "unlogged_failures", (double)skipped);
    }
    log_with_fields(has_failed ? LOG_WARNINGS : LOG_EVERYTHING,
                    has_failed ? "request failed" : "request", fields.items, fields.count);
}
