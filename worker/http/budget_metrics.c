#include "worker/http/budget_metrics.h"

#include "common/log_queue.h"
#include "common/sizes.h"

static void write_family(FILE *page, const char *name, const char *type, const char *help)
{
    fprintf(page, "# HELP polylora_%s %s\n# TYPE polylora_%s %s\n", name, help, name, type);
}

void budget_metrics_write(FILE *page, const Budgets *budgets)
{
    const struct {
        const char *resource;
        const Budget *budget;
    } rows[] = {
        {"request_bytes", &budgets->request_bytes},
        {"http_connections", &budgets->http_connections},
        {"grpc_connections", &budgets->grpc_connections},
        {"grpc_calls", &budgets->grpc_calls},
    };
    static const struct {
        const char *name;
        const char *type;
        const char *help;
    } families[] = {
        {"budget_used", "gauge", "What is taken of a budget."},
        {"budget_limit", "gauge", "The most that may be taken."},
        {"budget_refusals_total", "counter", "Times that a budget had no room."},
    };

    for (size_t family = 0; family < COUNT_OF(families); family++) {
        write_family(page, families[family].name, families[family].type, families[family].help);

        for (size_t row = 0; row < COUNT_OF(rows); row++) {
            const Budget *budget = rows[row].budget;
            const atomic_size_t *values[] = {&budget->used, &budget->limit, &budget->refusals};

            fprintf(page, "polylora_%s{resource=\"%s\"} %zu\n", families[family].name,
                    rows[row].resource, atomic_load(values[family]));
        }
    }

    write_family(page, "log_lines_dropped_total", "counter",
                 "Lines that standard error did not take in time, or at all.");
    fprintf(page, "polylora_log_lines_dropped_total %zu\n", log_queue_dropped_lines());
}
