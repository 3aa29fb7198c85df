/*
 * The ReadOut operation. A read needs only a few rows of a head, so plain loops are fast enough.
 * They add in double precision, in the order of the columns.
 */
#include <math.h>
#include <string.h>

#include "kernels/cpu/cpu.h"

typedef struct {
    const Read *reads;
    const ReadOut *operands;
} Job;

/* A head with one read's adapter and hidden state. */
typedef struct {
    const Head *head;
    const AdapterSite *site;
    const float *hidden;
    float shrunk[MAX_LORA_RANK];
} AdaptedHead;

/* Unless `order` is NULL, it names the input that each column multiplies. */
static double dot_row(const Matrix *matrix, size_t row, const float *input, const uint32_t *order)
{
    double sum = 0;

    for (size_t column = 0; column < matrix->columns; column++) {
        sum += (double)layout_read(matrix, row, column) *
               input[order != NULL ? order[column] : column];
    }
    return sum;
}

static AdaptedHead adapt_head(const Head *head, const Read *read, const float *hidden)
{
    static const AdapterSite unchanged;
    const AdapterSite *site = read->sites != NULL ? &read->sites[head->bias.site] : &unchanged;
    AdaptedHead adapted = {head, site, hidden};

    for (size_t rank = 0; rank < site->lora_a.rows; rank++) {
        adapted.shrunk[rank] = site->scale * (float)dot_row(&site->lora_a, rank, hidden, NULL);
    }
    return adapted;
}

/* One output of the projection that AdapterSite describes. */
static float head_output(const AdaptedHead *adapted, size_t row)
{
    const Head *head = adapted->head;
    const AdapterSite *site = adapted->site;
    const float *bias = site->vector != NULL ? site->vector : head->bias.base;

    for (size_t index = 0; index < site->token_rows.rows; index++) {
        if (site->token_ids[index] == row) {
            return (float)dot_row(&site->token_rows, index, adapted->hidden, NULL);
        }
    }

    double sum = site->weight.data != NULL
                     ? dot_row(&site->weight, row, adapted->hidden, NULL)
                     : dot_row(&head->weight, row, adapted->hidden, head->input_order);

    sum += dot_row(&site->lora_b, row, adapted->shrunk, NULL);
    sum *= site->gain != NULL ? site->gain[row] : 1;
    return (float)sum + (bias != NULL ? bias[row] : 0);
}

static float logit_of(const ReadOut *operands, const AdaptedHead *lm_head, uint32_t token)
{
    float logit = head_output(lm_head, token) * operands->logit_scale;
    double cap = operands->logit_cap;

    return cap > 0 ? (float)(cap * tanh(logit / cap)) : logit;
}

static void read_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const Job *job = context;
    const ReadOut *operands = job->operands;
    const Read *read = &job->reads[task];
    const float *hidden = operands->hidden + read->token * operands->width;
    float *values = operands->values + read->first_value;

    if (read->kind == READ_HIDDEN) {
        memcpy(values, hidden, operands->width * sizeof(float));
    } else if (read->kind == READ_YES_NO) {
        AdaptedHead head = adapt_head(&operands->lm_head, read, hidden);

        values[0] =
            logit_of(operands, &head, read->yes_token) - logit_of(operands, &head, read->no_token);
    } else {
        AdaptedHead head = adapt_head(&operands->score_head, read, hidden);

        for (size_t label = 0; label < read->value_count; label++) {
            values[label] = head_output(&head, label);
        }
    }
}

void cpu_read_out(Backend *backend, const ReadOut *read_out)
{
    const Cpu *cpu = cpu_of(backend);

    pool_run(cpu->pool, cpu->plan->read_count, read_task, &(Job){cpu->plan->reads, read_out});
}
