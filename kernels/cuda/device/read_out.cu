/* The ReadOut operation. A block serves one read, and a warp computes one output of a head. */
#include "kernels/cuda/device/codes.cuh"

namespace
{

constexpr uint32_t THREADS = 256;
constexpr uint32_t WARPS = THREADS / WARP;

/* The whole warp must call it. Unless `order` is NULL, it names each column's input. */
DEVICE float dot_row(const Matrix &matrix, size_t row, const float *input, const uint32_t *order)
{
    float sum = 0;

    for (uint32_t column = this_lane(); column < matrix.columns; column += WARP) {
        float value = input[order != nullptr ? order[column] : column];

        sum = fmaf(load_weight(matrix, row, column), value, sum);
    }
    return across_lanes(sum, Add{});
}

/* A head with one read's adapter and hidden state. */
class AdaptedHead
{
  public:
    /* The whole block must construct it. `scratch` is shared memory for MAX_LORA_RANK floats. */
    DEVICE AdaptedHead(const Head &base, const AdapterSite *sites, const float *state,
                       float *scratch)
        : head(base), site(sites != nullptr ? sites + base.bias.site : nullptr), hidden(state),
          shrunk(scratch)
    {
        for (size_t rank = this_warp(); site != nullptr && rank < site->lora_a.rows;
             rank += WARPS) {
            float sum = dot_row(site->lora_a, rank, hidden, nullptr);

            if (this_lane() == 0) {
                shrunk[rank] = site->scale * sum;
            }
        }
        __syncthreads();
    }

    /* One output of the projection that AdapterSite describes. The whole warp must call it. */
    DEVICE float output(uint32_t row) const
    {
        if (site == nullptr) {
            return with_bias(base_product(row), head.bias.base, row);
        }

        for (size_t index = 0; index < site->token_rows.rows; index++) {
            if (site->token_ids[index] == row) {
                return dot_row(site->token_rows, index, hidden, nullptr);
            }
        }

        float sum = site->weight.data != nullptr ? dot_row(site->weight, row, hidden, nullptr)
                                                 : base_product(row);
        const Matrix &lora_b = site->lora_b;

        for (size_t rank = 0; rank < lora_b.columns; rank++) {
            float factor =
                load_element(lora_b.dtype, lora_b.data, rank * padded(lora_b.rows) + row);

            sum = fmaf(factor, shrunk[rank], sum);
        }
        sum *= site->gain != nullptr ? site->gain[row] : 1;
        return with_bias(sum, site->vector != nullptr ? site->vector : head.bias.base, row);
    }

  private:
    const Head &head;
    const AdapterSite *site;
    const float *hidden;
    float *shrunk;

    DEVICE float base_product(uint32_t row) const
    {
        return dot_row(head.weight, row, hidden, head.input_order);
    }

    static DEVICE float with_bias(float sum, const float *bias, uint32_t row)
    {
        return bias != nullptr ? sum + bias[row] : sum;
    }
};

DEVICE float logit_of(const ReadOut &operands, const AdaptedHead &lm_head, uint32_t token)
{
    return soft_cap(lm_head.output(token) * operands.logit_scale, operands.logit_cap);
}

__global__ void __launch_bounds__(THREADS, 4) read_out(ARGUMENTS(ReadOutLaunch) job)
{
    __shared__ float shrunk[MAX_LORA_RANK];

    admit_and_await();

    const ReadOut &operands = job.operands;
    const Read &read = job.reads[blockIdx.x];
    const float *hidden = operands.hidden + read.token * operands.width;
    float *values = operands.values + read.first_value;

    if (read.kind == READ_HIDDEN) {
        for (uint32_t column = threadIdx.x; column < operands.width; column += THREADS) {
            values[column] = hidden[column];
        }
        return;
    }

    bool is_yes_no = read.kind == READ_YES_NO;
    AdaptedHead head(is_yes_no ? operands.lm_head : operands.score_head, read.sites, hidden,
                     shrunk);

    for (uint32_t index = this_warp(); index < read.value_count; index += WARPS) {
        float value = is_yes_no ? logit_of(operands, head, read.yes_token) -
                                      logit_of(operands, head, read.no_token)
                                : head.output(index);

        if (this_lane() == 0) {
            values[index] = value;
        }
    }
}

} // namespace

cudaError_t launch_read_out(const ReadOutLaunch *job, Queue queue)
{
    return launch(read_out, job->count, THREADS, job, queue);
}
