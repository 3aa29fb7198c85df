/* Metrics for the budgets of docs/operating.md, and for dropped log lines. */
#include "common/log_queue.h"
#include "common/sizes.h"
#include "worker/http/metrics/metrics.h"

void write_budget_metrics(FILE *page, const Budgets *budgets)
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
        {"polylora_budget_used", "gauge", "What is taken of a budget."},
        {"polylora_budget_limit", "gauge", "The most that may be taken."},
        {"polylora_budget_refusals_total", "counter", "Times that a budget had no room."},
    };

    for (size_t family = 0; family < COUNT_OF(families); family++) {
        write_heading(page, families[family].name, families[family].type, families[family].help);

        for (size_t row = 0; row < COUNT_OF(rows); row++) {
            const Budget *budget = rows[row].budget;
            const atomic_size_t *values[] = {&budget->used, &budget->limit, &budget->refusals};

            write_sample(page, families[family].name, (Label){"resource", rows[row].resource},
                         (Label){0}, (double)atomic_load(values[family]));
        }
    }

    Figure dropped = {"polylora_log_lines_dropped_total",
                      "Lines that standard error did not take in time, or at all.",
                      (double)log_queue_dropped_lines()};
    write_figures(page, &dropped, 1, (Label){0});
}
