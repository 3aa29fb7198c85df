/* Hidden states, scores and yes/no, against plain loops in double precision. */
#include <math.h>

#include "tests/harness/device.h"

enum {
    TOKENS = 7,
    HEAD_ROWS = 37,
    SITE = 1,
    REPLACED_ROW = 20,
};

static const size_t widths[] = {1, 15, 33, 200, 576};

/* A head on the host, with what one adapter does to it. */
typedef struct {
    Tensor weight;
    const uint32_t *input_order;
    const float *bias;
    Tensor lora_a;
    Tensor lora_b;
    float scale;
    const float *gain;
    Tensor token_row; /* It stands in for REPLACED_ROW. */
} HostHead;

static double dot(const Tensor *matrix, size_t row, const float *input, const uint32_t *order)
{
    double sum = 0;

    for (size_t column = 0; column < matrix->columns; column++) {
        sum += tensor_at(matrix, row, column) * input[order != NULL ? order[column] : column];
    }
    return sum;
}

static double expected_output(const HostHead *head, size_t row, const float *hidden)
{
    if (tensor_exists(&head->token_row) && row == REPLACED_ROW) {
        return dot(&head->token_row, 0, hidden, NULL);
    }

    double sum = dot(&head->weight, row, hidden, head->input_order);
    for (size_t rank = 0; rank < head->lora_a.rows; rank++) {
        sum += head->scale * tensor_at(&head->lora_b, row, rank) *
               dot(&head->lora_a, rank, hidden, NULL);
    }
    return sum * (head->gain != NULL ? head->gain[row] : 1) +
           (head->bias != NULL ? head->bias[row] : 0);
}

static Tensor random_matrix(size_t rows, size_t columns)
{
    return random_tensor((DType)random_below(DTYPE_COUNT), rows, columns,
                         1 / sqrtf((float)columns));
}

static Head make_base(Backend *backend, size_t width, bool is_quantized, HostHead *host)
{
    *host = (HostHead){.weight = random_matrix(HEAD_ROWS, width)};
    if (is_quantized) {
        host->weight =
            random_quantized(random_format(), DTYPE_F16, HEAD_ROWS, width, 1 / sqrtf((float)width));
        host->input_order = random_order(width);
    } else {
        host->bias = random_floats(HEAD_ROWS, 1);
    }

    return (Head){
        device_matrix(backend, &host->weight, MATRIX_PRODUCT),
        {is_quantized ? NULL : device_upload(backend, host->bias, HEAD_ROWS), SITE},
        is_quantized ? device_copy(backend, host->input_order, width * sizeof(uint32_t)) : NULL,
    };
}

static void add_own_weight(Backend *backend, HostHead *host, AdapterSite *site)
{
    host->weight = random_matrix(HEAD_ROWS, host->weight.columns);
    host->input_order = NULL;
    host->bias = random_floats(HEAD_ROWS, 1);
    site->weight = device_matrix(backend, &host->weight, MATRIX_PRODUCT);
    site->vector = device_upload(backend, host->bias, HEAD_ROWS);
}

static void add_dora(Backend *backend, HostHead *host, AdapterSite *site)
{
    size_t rank = random_below(4) == 0 ? MAX_LORA_RANK : 1 + random_below(20);

    host->lora_a = random_matrix(rank, host->weight.columns);
    host->lora_b = random_matrix(HEAD_ROWS, rank);
    host->gain = random_floats(HEAD_ROWS, 2);
    site->lora_a = device_matrix(backend, &host->lora_a, MATRIX_SHRINK);
    site->lora_b = device_matrix(backend, &host->lora_b, MATRIX_EXPAND);
    site->gain = device_upload(backend, host->gain, HEAD_ROWS);
    site->scale = host->scale = 1.7F;
}

static void add_token_row(Backend *backend, HostHead *host, AdapterSite *site)
{
    host->token_row = random_matrix(1, host->weight.columns);
    site->token_rows = device_matrix(backend, &host->token_row, MATRIX_SHRINK);
    site->token_ids = device_copy(backend, &(uint32_t){REPLACED_ROW}, sizeof(uint32_t));
}

static void (*const adaptations[])(Backend *, HostHead *,
                                   AdapterSite *) = {NULL, add_own_weight, add_dora, add_token_row};

/* Returns the adapter's sites on the device, and changes `host` to match them. */
static const AdapterSite *make_adapter(Backend *backend, size_t adaptation, HostHead *host)
{
    AdapterSite sites[SITE + 1] = {0};

    if (adaptations[adaptation] == NULL) {
        return NULL;
    }
    adaptations[adaptation](backend, host, &sites[SITE]);
    return device_copy(backend, sites, sizeof sites);
}

static double capped(const ReadOut *operands, double logit)
{
    double cap = operands->logit_cap;

    logit *= operands->logit_scale;
    return cap > 0 ? cap * tanh(logit / cap) : logit;
}

static void check_reads(Backend *backend, size_t width, bool is_quantized, size_t adaptation)
{
    HostHead host;
    Head head = make_base(backend, width, is_quantized, &host);
    const AdapterSite *sites = make_adapter(backend, adaptation, &host);
    const float *hidden = random_floats(TOKENS * width, 2);
    size_t count = HEAD_ROWS + 1 + width;
    const Read reads[] = {
        {READ_SCORES, 6, sites, 0, HEAD_ROWS},
        {READ_YES_NO, 0, sites, HEAD_ROWS, 1, .yes_token = HEAD_ROWS - 1, .no_token = REPLACED_ROW},
        {READ_HIDDEN, 3, sites, HEAD_ROWS + 1, (uint32_t)width},
    };
    ReadOut operands = {device_upload(backend, hidden, TOKENS * width),
                        width,
                        head,
                        head,
                        .logit_scale = 0.7F,
                        .logit_cap = is_quantized ? 0 : 2,
                        .values = device_blank(backend, count + 1)};

    device_run(backend,
               (Plan){.tokens.count = TOKENS, .reads = reads, .read_count = COUNT_OF(reads)},
               (Operation){.read_out = &operands}, NULL);
    const float *values = device_download(backend, operands.values, count + 1);

    for (size_t row = 0; row < HEAD_ROWS; row++) {
        expect_close(values[row], expected_output(&host, row, hidden + 6 * width), 1e-5);
    }
    expect_close(values[HEAD_ROWS],
                 capped(&operands, expected_output(&host, HEAD_ROWS - 1, hidden)) -
                     capped(&operands, expected_output(&host, REPLACED_ROW, hidden)),
                 1e-5);
    ck_assert_mem_eq(values + HEAD_ROWS + 1, hidden + 3 * width, width * sizeof(float));
    ck_assert(isnan(values[count]));
}

START_TEST(every_kind_of_read_with_every_kind_of_head)
{
    Backend *backend = device_open();

    for (size_t index = 0; index < COUNT_OF(widths); index++) {
        check_reads(backend, widths[index], false, (size_t)_i);
        check_reads(backend, widths[index], true, (size_t)_i);
    }
    device_close(backend);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_device();
    tcase_add_loop_test(tests, every_kind_of_read_with_every_kind_of_head, 0,
                        COUNT_OF(adaptations));
}
