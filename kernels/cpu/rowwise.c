/* The operations that treat each row on its own. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/cpu.h"

/* Handing a task to another thread costs about as much as this many cheap elements. */
enum {
    ELEMENTS_PER_TASK = 8192
};

typedef struct {
    const Cpu *cpu;
    RowFunction function;
    const void *operands;
    size_t row_count;
    size_t rows_per_task;
} Job;

static void rows_task(void *context, size_t task, size_t thread)
{
    const Job *job = context;
    size_t end = smaller((task + 1) * job->rows_per_task, job->row_count);

    for (size_t row = task * job->rows_per_task; row < end; row++) {
        job->function(job->cpu, job->operands, row, thread);
    }
}

void cpu_for_each_row(const Cpu *cpu, const Batch *batch, size_t width, RowFunction function,
                      const void *operands)
{
    Job job = {cpu, function, operands, batch->count, divide_up(ELEMENTS_PER_TASK, width)};

    pool_run(cpu->pool, divide_up(batch->count, job.rows_per_task), rows_task, &job);
}

static void look_up(const Matrix *table, const AdapterSite *site, uint32_t token, float *output)
{
    for (size_t row = 0; row < site->token_rows.rows; row++) {
        if (site->token_ids[row] == token) {
            layout_read_row(&site->token_rows, row, output);
            return;
        }
    }
    layout_read_row(site->weight.data != NULL ? &site->weight : table, token, output);
}

static void embed_row(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    static const AdapterSite unchanged;
    const Embed *embed = operands;
    const AdapterSite *site = batch_site(&cpu->plan->tokens, row, embed->site);
    uint32_t token = cpu->plan->token_ids[row];
    size_t width = embed->table->columns;
    float *output = embed->output + row * width;

    site = site != NULL ? site : &unchanged;
    look_up(embed->table, site, token, output);

    if (site->lora_a.data != NULL) {
        float shrunk[MAX_LORA_RANK];
        for (size_t rank = 0; rank < site->lora_a.rows; rank++) {
            shrunk[rank] = site->scale * layout_read(&site->lora_a, rank, token);
        }
        for (size_t panel = 0; panel < divide_up(width, LANES); panel++) {
            cpu_multiply(cpu, &(Product){&site->lora_b, panel, .panel_count = 1, .row_count = 1,
                                         .input = shrunk, .output = output + panel * LANES,
                                         .accumulate = true});
        }
    }
    for (size_t column = 0; site->gain != NULL && column < width; column++) {
        output[column] *= site->gain[column];
    }
    for (size_t column = 0; column < width; column++) {
        output[column] *= embed->scale;
    }
}

void cpu_embed(Backend *backend, const Embed *embed)
{
    const Cpu *cpu = cpu_of(backend);

    cpu_for_each_row(cpu, &cpu->plan->tokens, embed->table->columns, embed_row, embed);
}

static void rotations_row(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    const Rotations *rotations = operands;
    size_t half = rotations->rotary_size / 2;
    float *output = rotations->output + row * rotations->rotary_size;

    for (size_t pair = 0; pair < half; pair++) {
        /* The angle is rounded to float, as in training. Doubles then hide the libm's quirks. */
        double angle = (float)cpu->plan->positions[row] * rotations->frequencies[pair];
        output[pair] = (float)cos(angle) * rotations->amplitude;
        output[half + pair] = (float)sin(angle) * rotations->amplitude;
    }
}

void cpu_rotations(Backend *backend, const Rotations *rotations)
{
    const Cpu *cpu = cpu_of(backend);

    cpu_for_each_row(cpu, &cpu->plan->tokens, rotations->rotary_size, rotations_row, rotations);
}

static const Batch *batch_of_norm(const Cpu *cpu, const Norm *norm)
{
    return norm->is_for_outputs ? &cpu->plan->outputs : &cpu->plan->tokens;
}

static void normalize_in_place(const Cpu *cpu, float *values, size_t width, float epsilon,
                               const float *weight)
{
    cpu->routines->norm(&(Norm){values, values, .width = width, .epsilon = epsilon}, 0, weight);
}

static void norm_row(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    const Norm *norm = operands;
    const Batch *batch = batch_of_norm(cpu, norm);

    if (norm->post_weight.base != NULL) {
        normalize_in_place(cpu, norm->values + row * norm->width, norm->width, norm->epsilon,
                           vector_for_row(norm->post_weight, batch, row));
    }
    cpu->routines->norm(norm, row, vector_for_row(norm->weight, batch, row));
}

void cpu_norm(Backend *backend, const Norm *norm)
{
    const Cpu *cpu = cpu_of(backend);

    cpu_for_each_row(cpu, batch_of_norm(cpu, norm), norm->width, norm_row, norm);
}

static void gate_halves_row(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    const Linear *linear = operands;
    size_t width = gated_width(linear);
    const float *gates = linear->output + row * 2 * width;

    cpu->routines->gate(linear->activation, gates, gates + width, width,
                        linear->gated + row * width);
}

void cpu_gate_halves(const Cpu *cpu, const Linear *linear)
{
    cpu_for_each_row(cpu, linear->batch, 2 * gated_width(linear), gate_halves_row, linear);
}

static void gate_row(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    const Gate *gate = operands;
    size_t token = gate->batch == &cpu->plan->outputs ? cpu->plan->output_tokens[row] : row;

    cpu->routines->gate(gate->activation, gate->gates + row * gate->width,
                        gate->factors + token * gate->factor_stride, gate->width,
                        gate->output + row * gate->width);
}

void cpu_gate(Backend *backend, const Gate *gate)
{
    cpu_for_each_row(cpu_of(backend), gate->batch, gate->width, gate_row, gate);
}

/* Normalises a row of a term where it lies, and returns what it must still be multiplied by. */
static float prepare_term(const Cpu *cpu, const Merge *merge, const Term *term, size_t row)
{
    const float *weight = vector_for_row(term->norm, merge->batch, row);

    for (size_t run = 0; weight != NULL && run < merge->run_count; run++) {
        normalize_in_place(cpu, term->values + (row * merge->run_count + run) * merge->width,
                           merge->width, merge->epsilon, weight);
    }
    return term->gates != NULL ? (float)(1 / (1 + exp(-(double)term->gates[row]))) : 1;
}

static void merge_row(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    const Merge *merge = operands;
    const Term *terms = merge->terms;
    size_t width = merge->run_count * merge->width;
    float first = prepare_term(cpu, merge, &terms[0], row) * merge->scale;
    float second = prepare_term(cpu, merge, &terms[1], row) * merge->scale;

    for (size_t index = row * width; index < (row + 1) * width; index++) {
        merge->output[index] = terms[0].values[index] * first + terms[1].values[index] * second;
    }
}

void cpu_merge(Backend *backend, const Merge *merge)
{
    cpu_for_each_row(cpu_of(backend), merge->batch, merge->run_count * merge->width, merge_row,
                     merge);
}

void cpu_gather(Backend *backend, const Gather *gather)
{
    const Plan *plan = cpu_of(backend)->plan;

    for (size_t row = 0; row < plan->outputs.count; row++) {
        memcpy(gather->output + row * gather->width,
               gather->input + plan->output_tokens[row] * gather->width,
               gather->width * sizeof(float));
    }
}

static void scale_row(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    cpu->routines->scale_logits(operands, row);
}

void cpu_scale_logits(Backend *backend, const ScaleLogits *scale)
{
    const Cpu *cpu = cpu_of(backend);

    cpu_for_each_row(cpu, &cpu->plan->outputs, scale->vocab_size, scale_row, scale);
}

static void sample_row(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    const Sample *sample = operands;

    cpu->sampled[row] =
        cpu->routines->sample(sample->logits + row * sample->vocab_size, sample->vocab_size,
                              &cpu->plan->samplers[row], cpu_scratch(cpu, thread));
}

void cpu_sample(Backend *backend, const Sample *sample)
{
    const Cpu *cpu = cpu_of(backend);

    cpu_for_each_row(cpu, &cpu->plan->outputs, sample->vocab_size, sample_row, sample);
}
