#include "tests/gpu/probe.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/harness/operation.h"

typedef struct {
    const char *name;
    size_t site; /* Or an offset in a KV page. */
    float *values;
    size_t rows;
    size_t width;
} Result;

static Probe *probe_of(Backend *backend)
{
    return (Probe *)backend;
}

Status compare_rows(const float *actual, const float *expected, size_t rows, size_t width,
                    double allowed, double *largest)
{
    for (size_t row = 0; row < rows; row++) {
        double difference = 0;
        double length = 0;

        for (size_t index = row * width; index < (row + 1) * width; index++) {
            difference += pow((double)actual[index] - expected[index], 2);
            length += pow(expected[index], 2);
        }

        double error = sqrt(difference / length);
        if (!(error <= allowed)) {
            return failure(STATUS_INTERNAL, "row %zu of %zu is off by %.2g, and %.2g is allowed",
                           row, rows, error, allowed);
        }
        *largest = fmax(*largest, error);
    }
    return success();
}

static Status check_result(Probe *probe, Operation operation, const Result *result, float *actual)
{
    Backend *inner = probe->inner;
    size_t size = result->rows * result->width * sizeof(float);

    TRY(run_operation(inner, probe->computation.plan, operation, probe->sampled));
    TRY(inner->download(inner, actual, result->values, size));
    if (probe->is_recording) {
        return buffer_append(probe->record, actual, size);
    }

    const float *expected = (const float *)(probe->record->data + probe->cursor);
    double allowed = probe->allowed.others;
    double *found = &probe->found.others;
    if (operation.linear != NULL || operation.experts != NULL) {
        /* Experts are two products in a row, and each rounds its inputs and its LoRA factors. */
        allowed = probe->allowed.linear * (operation.experts != NULL ? 2 : 1);
        found = &probe->found.linear;
    } else if (operation.attention != NULL) {
        allowed = probe->allowed.attention;
        found = &probe->found.attention;
    }

    probe->cursor += size;
    TRY(compare_rows(actual, expected, result->rows, result->width, allowed, found));
    return inner->upload(inner, result->values, expected, size);
}

static void check(Backend *backend, Operation operation, Result result)
{
    Probe *probe = probe_of(backend);
    float *actual = calloc(result.rows * result.width + 1, sizeof *actual);
    char place[64];

    snprintf(place, sizeof place, "%s %zu", result.name, result.site);
    if (!failed(probe->status)) {
        probe->status = actual != NULL
                            ? status_within(place, check_result(probe, operation, &result, actual))
                            : out_of_memory("an operation's output");
    }
    free(actual);
}

static size_t token_count(Backend *backend)
{
    return probe_of(backend)->computation.plan->tokens.count;
}

static void probe_embed(Backend *backend, const Embed *embed)
{
    check(backend, (Operation){.embed = embed},
          (Result){"embedding at site", embed->site, embed->output, token_count(backend),
                   embed->table->columns});
}

static void probe_rotations(Backend *backend, const Rotations *rotations)
{
    check(backend, (Operation){.rotations = rotations},
          (Result){"rotations of size", rotations->rotary_size, rotations->output,
                   token_count(backend), rotations->rotary_size});
}

static void probe_norm(Backend *backend, const Norm *norm)
{
    size_t rows = norm->is_for_outputs ? probe_of(backend)->computation.plan->outputs.count
                                       : token_count(backend);

    check(backend, (Operation){.norm = norm},
          (Result){"norm at site", norm->weight.site, norm->values, rows, norm->width});
}

static void probe_linear(Backend *backend, const Linear *linear)
{
    Result result = {"projection at site", linear->first_site, linear->output,
                     linear->batch->count};

    for (size_t part = 0; part < linear->part_count; part++) {
        result.width += linear->parts[part].rows;
    }
    if (linear->gated != NULL) {
        result.values = linear->gated;
        result.width /= 2;
    }
    check(backend, (Operation){.linear = linear}, result);
}

static void probe_experts(Backend *backend, const Experts *experts)
{
    check(backend, (Operation){.experts = experts},
          (Result){"experts at site", experts->first_site, experts->output, experts->batch->count,
                   experts->parts[EXPERT_GATE].columns});
}

static void probe_attention(Backend *backend, const Attention *attention)
{
    check(backend, (Operation){.attention = attention},
          (Result){"attention at KV offset", attention->cache.offset, attention->output,
                   token_count(backend), attention->query_heads * attention->cache.head_size});
}

static void probe_gate(Backend *backend, const Gate *gate)
{
    check(backend, (Operation){.gate = gate},
          (Result){"gate of width", gate->width, gate->output, gate->batch->count, gate->width});
}

static void probe_merge(Backend *backend, const Merge *merge)
{
    check(backend, (Operation){.merge = merge},
          (Result){"merge of width", merge->width, merge->output, merge->batch->count,
                   merge->run_count * merge->width});
}

static void probe_recurrence(Backend *backend, const Recurrence *recurrence)
{
    check(backend, (Operation){.recurrence = recurrence},
          (Result){"recurrent layer", recurrence->layer, recurrence->output, token_count(backend),
                   recurrence->net.value_heads * recurrence->net.value_size});
}

static void probe_gather(Backend *backend, const Gather *gather)
{
    check(backend, (Operation){.gather = gather},
          (Result){"gather of width", gather->width, gather->output,
                   probe_of(backend)->computation.plan->outputs.count, gather->width});
}

static void probe_scale_logits(Backend *backend, const ScaleLogits *scale)
{
    check(backend, (Operation){.scale_logits = scale},
          (Result){"scaling of logits of width", scale->vocab_size, scale->logits,
                   probe_of(backend)->computation.plan->outputs.count, scale->vocab_size});
}

static void probe_read_out(Backend *backend, const ReadOut *read_out)
{
    check(backend, (Operation){.read_out = read_out},
          (Result){"values from states of width", read_out->width, read_out->values, 1,
                   probe_of(backend)->computation.value_count});
}

/* Its logits are the record's, so the caller can compare the tokens. */
static void probe_sample(Backend *backend, const Sample *sample)
{
    Probe *probe = probe_of(backend);

    if (!failed(probe->status)) {
        probe->status =
            status_within("sampling", run_operation(probe->inner, probe->computation.plan,
                                                    (Operation){.sample = sample}, probe->sampled));
    }
}

static void probe_launch(Backend *backend, const Computation *computation)
{
    probe_of(backend)->computation = *computation;
}

static void issue_nothing(void *context)
{
    (void)context;
}

static Status probe_collect(Backend *backend, Sampled *sampled)
{
    Probe *probe = probe_of(backend);
    Backend *inner = probe->inner;
    Computation *computation = &probe->computation;

    probe->sampled = sampled;
    computation->issue(computation->context);
    TRY(probe->status);

    inner->launch(inner, &(Computation){&(Plan){0}, issue_nothing, .logits = computation->logits,
                                        .logit_count = computation->logit_count,
                                        .values = computation->values,
                                        .value_count = computation->value_count});
    TRY(inner->collect(inner, NULL));
    backend->returned_logits = inner->returned_logits;
    backend->returned_values = inner->returned_values;
    return success();
}

Probe probe_start(Backend *inner, Buffer *record, Errors allowed)
{
    Backend table = {
        .launch = probe_launch,
        .collect = probe_collect,
        .embed = probe_embed,
        .rotations = probe_rotations,
        .norm = probe_norm,
        .linear = probe_linear,
        .experts = probe_experts,
        .attention = probe_attention,
        .gate = probe_gate,
        .merge = probe_merge,
        .recurrence = probe_recurrence,
        .gather = probe_gather,
        .scale_logits = probe_scale_logits,
        .sample = probe_sample,
        .read_out = probe_read_out,
    };

    return (Probe){table, inner, record, .is_recording = record->size == 0, .allowed = allowed};
}
