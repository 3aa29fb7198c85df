/*
 * Attention over one span of keys, reading pages in place.
 *
 * A row's scores are all computed first, and its values are then summed in position order. So its
 * partial result depends on the keys' positions alone: not on their pages, nor on the other rows.
 */
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/tile.h"

/* Constant strides need no register. The spare lines keep rows in different cache sets. */
enum {
    QUERY_STRIDE = MAX_HEAD_SIZE + LANES,
    SCORE_STRIDE = SPAN_KEYS + (MOST_ATTENTION_PANELS - 1) * PAGE_TOKENS,
    PAGES_AHEAD = 2,
};

/* The rows of a Span that one tile takes. Keys and pages are counted from the span's start. */
typedef struct {
    const KvHead *head;
    const uint32_t *pages;
    size_t count;
    Range keys[ATTENTION_ROWS];
    Range any_keys;
    Range common_keys;

    KeyPages next; /* These keys are fetched while the values are summed. */

    float *partials;
    size_t partial_size;
    alignas(CACHE_LINE) float queries[ATTENTION_ROWS * QUERY_STRIDE];
    alignas(CACHE_LINE) float scores[ATTENTION_ROWS * SCORE_STRIDE];
} Rows;

INLINE Range pages_of(Range keys)
{
    return (Range){keys.first / PAGE_TOKENS, divide_up(keys.end, PAGE_TOKENS)};
}

/* Memory is read in this order: the keys, the values, and the keys that come next. */
INLINE const char *next_keys(const Rows *rows, size_t index)
{
    if (index >= rows->next.page_count) {
        return (const char *)rows->scores; /* This is already in cache, so fetching it is free. */
    }
    return rows->next.blocks + rows->next.pages[index] * rows->head->page_size;
}

INLINE const char *values_or_later(const Rows *rows, Range pages, size_t page)
{
    return page < pages.end ? rows->head->values + rows->pages[page] * rows->head->page_size
                            : next_keys(rows, page - pages.end);
}

INLINE const char *keys_or_later(const Rows *rows, Range pages, size_t page)
{
    return page < pages.end ? rows->head->keys + rows->pages[page] * rows->head->page_size
                            : values_or_later(rows, pages, page - pages.end + pages.first);
}

/* The values are fetched while the scores are computed, and the next keys during the sums. */
typedef struct {
    const char *later;
    const char *soon; /* What follows in this phase, from the second level of cache. */
} Ahead;

/* Each step fetches as much as it reads. */
INLINE void prefetch_step(TileShape shape, Ahead ahead, size_t step)
{
    size_t size = shape.panels * tile_line_size(shape);

    UNROLL
    for (size_t offset = 0; offset < size; offset += CACHE_LINE) {
        prefetch_later(ahead.later + step * size + offset);
        prefetch_soon(ahead.soon + step * size + offset);
    }
}

/* A tile that reaches past the last page repeats it, into scores that nobody reads. */
INLINE void score_keys(size_t count, DType dtype, bool is_fp8, Rows *rows)
{
    TileShape shape = {dtype, CODES_NONE, count, attention_panels[count], is_fp8};
    const KvHead *head = rows->head;
    Range pages = pages_of(rows->any_keys);
    size_t share = divide_up(head->head_size, shape.panels);

    for (size_t page = pages.first; page < pages.end; page += shape.panels) {
        Tile tile;

        UNROLL
        for (size_t panel = 0; panel < shape.panels; panel++) {
            size_t index = smaller(page + panel, pages.end - 1);
            tile.lines[panel] = head->keys + rows->pages[index] * head->page_size;
        }
        tile_clear(shape, &tile);

        NO_UNROLL
        for (size_t panel = 0; panel < shape.panels; panel++) {
            Ahead ahead = {
                values_or_later(rows, pages, page + panel),
                keys_or_later(rows, pages, page + panel + larger(shape.panels, PAGES_AHEAD))};
            size_t first = panel * share;
            size_t end = smaller(first + share, head->head_size);

            NO_UNROLL
            for (size_t step = first; step < end; step++) {
                prefetch_step(shape, ahead, step - first);
                tile_step(shape, &tile, rows->queries, QUERY_STRIDE, step);
            }
        }
        tile_store(shape, &tile, rows->scores + page * PAGE_TOKENS, SCORE_STRIDE);
    }
}

/* The scores are not scaled yet, so `cap` is not either. */
static void cap_scores(Range keys, float cap, float *scores)
{
    for (size_t slot = keys.first / LANES * LANES; slot < keys.end; slot += LANES) {
        vector_store(scores + slot, vector_cap(vector_load(scores + slot), cap));
    }
}

/* Turns a row's scores into softmax's numerators. */
static void exponentiate(Range keys, float score_scale, float *scores, Partial *partial)
{
    Range slots = {keys.first / LANES * LANES, round_up(keys.end, LANES)};
    Vector scale = vector_broadcast(score_scale);

    /* Slots outside the view hold other keys, or whatever the page held before. */
    vector_store(scores + slots.first,
                 vector_within(vector_load(scores + slots.first), keys.first % LANES, LANES));
    float *last = scores + slots.end - LANES;
    vector_store(last, vector_within(vector_load(last), 0, keys.end - (slots.end - LANES)));

    partial->largest = largest_of(scores + slots.first, slots.end - slots.first);
    Vector largest = vector_broadcast(partial->largest);
    Vector total = vector_broadcast(0);

    for (size_t slot = slots.first; slot < slots.end; slot += LANES) {
        Vector score = vector_multiply(vector_subtract(vector_load(scores + slot), largest), scale);
        Vector weight = vector_exponential(score);
        vector_store(scores + slot, weight);
        total = vector_add(total, weight);
    }
    partial->total = vector_sum(total);
}

/* A tile that reaches past the last panel repeats it, into sums that nobody reads. */
INLINE void sum_values(size_t count, DType dtype, bool is_fp8, const Rows *rows, size_t first_row,
                       Range keys)
{
    TileShape shape = {dtype, CODES_NONE, count, attention_panels[count], is_fp8};
    const KvHead *head = rows->head;
    size_t panels = divide_up(head->head_size, LANES);
    size_t panel_size = PAGE_TOKENS * tile_line_size(shape);
    Range pages = pages_of(keys);
    float *sums = partial_at(rows->partials, rows->partial_size, first_row)->sums;

    for (size_t first_panel = 0; first_panel < panels; first_panel += shape.panels) {
        Tile tile;
        tile_load(shape, &tile, sums + first_panel * LANES, rows->partial_size);

        for (size_t page = pages.first; page < pages.end; page++) {
            const char *block = head->values + rows->pages[page] * head->page_size;
            const float *weights = rows->scores + first_row * SCORE_STRIDE + page * PAGE_TOKENS;
            size_t first = page == pages.first ? keys.first % PAGE_TOKENS : 0;
            size_t end = smaller(PAGE_TOKENS, keys.end - page * PAGE_TOKENS);
            size_t done =
                first_panel * (pages.end - pages.first) + (page - pages.first) * shape.panels;
            Ahead ahead = {next_keys(rows, done / panels) + done % panels * panel_size,
                           values_or_later(rows, pages, page + PAGES_AHEAD) +
                               first_panel * panel_size};

            UNROLL
            for (size_t panel = 0; panel < shape.panels; panel++) {
                tile.lines[panel] = block + smaller(first_panel + panel, panels - 1) * panel_size;
            }
            NO_UNROLL
            for (size_t step = first; step < end; step++) {
                prefetch_step(shape, ahead, step);
                tile_step(shape, &tile, weights, SCORE_STRIDE, step);
            }
        }
        tile_store(shape, &tile, sums + first_panel * LANES, rows->partial_size);
    }
}

INLINE void score_keys_of_type(DType dtype, bool is_fp8, Rows *rows)
{
    SPECIALISE_ROWS(score_keys, rows->count, ATTENTION_ROWS, dtype, is_fp8, rows);
}

INLINE void sum_values_of_type(DType dtype, bool is_fp8, const Rows *rows, Range some, Range keys)
{
    SPECIALISE_ROWS(sum_values, some.end - some.first, ATTENTION_ROWS, dtype, is_fp8, rows,
                    some.first, keys);
}

static void sum_values_of_rows(const Rows *rows, Range some, Range keys)
{
    if (keys.first >= keys.end) {
        return;
    }

    if (rows->head->is_fp8) {
        sum_values_of_type(DTYPE_F16, true, rows, some, keys);
    } else {
        SPECIALISE(sum_values_of_type, rows->head->dtype, false, rows, some, keys);
    }
}

/* `blocks` is the head's FP8 keys, or its values. */
INLINE const char *scales_of(const Rows *rows, const char *blocks, size_t page)
{
    return blocks + rows->pages[page] * rows->head->page_size +
           kv_scales_offset(rows->head->head_size);
}

/* A key's scale multiplies its scores, and a value's its weights. So the tiles need neither. */
static void apply_scales(Rows *rows, const char *blocks)
{
    Range pages = pages_of(rows->any_keys);

    for (size_t page = pages.first; page < pages.end; page++) {
        Vector scales = vector_load_line(DTYPE_F16, scales_of(rows, blocks, page));

        for (size_t row = 0; row < rows->count; row++) {
            float *scores = rows->scores + row * SCORE_STRIDE + page * PAGE_TOKENS;

            vector_store(scores, vector_multiply(vector_load(scores), scales));
        }
    }
}

static void score_fp8_keys(Rows *rows)
{
    Range pages = pages_of(rows->any_keys);

    for (size_t page = pages.first; page < pages.end; page++) {
        prefetch_later(scales_of(rows, rows->head->keys, page));
        prefetch_later(scales_of(rows, rows->head->values, page));
    }
    score_keys_of_type(DTYPE_F16, true, rows);
    apply_scales(rows, rows->head->keys);
}

/*
 * Sums only the keys within `limits` that each row sees. Giving the others a weight of zero would
 * be wrong: a later token's value may be infinite, and must not reach a page that the prefix cache
 * shares.
 */
static void sum_own_values(const Rows *rows, Range limits)
{
    for (Range alike = {0, 0}; alike.first < rows->count; alike.first = alike.end) {
        Range keys = rows->keys[alike.first];

        while (alike.end < rows->count && rows->keys[alike.end].first == keys.first &&
               rows->keys[alike.end].end == keys.end) {
            alike.end++;
        }
        sum_values_of_rows(rows, alike, overlap(keys, limits));
    }
}

static void attend_rows(const Span *span, Rows *rows)
{
    Range common = rows->common_keys;

    if (rows->head->is_fp8) {
        score_fp8_keys(rows);
    } else {
        SPECIALISE(score_keys_of_type, rows->head->dtype, false, rows);
    }

    for (size_t row = 0; row < rows->count; row++) {
        Range keys = rows->keys[row];
        float *scores = rows->scores + row * SCORE_STRIDE;

        if (keys.first == keys.end) {
            continue;
        }
        if (span->cap > 0) {
            cap_scores(keys, span->cap / span->scale, scores);
        }
        exponentiate(keys, span->scale, scores,
                     partial_at(rows->partials, rows->partial_size, row));
    }

    if (rows->head->is_fp8) {
        apply_scales(rows, rows->head->values);
    }
    sum_own_values(rows, (Range){0, common.first});
    sum_values_of_rows(rows, (Range){0, rows->count}, common);
    sum_own_values(rows, (Range){common.end, SPAN_KEYS});
}

static void take_rows(const Span *span, const Query *queries, Rows *rows)
{
    size_t start = span->index * SPAN_KEYS;
    size_t head_size = span->head.head_size;

    rows->any_keys = (Range){SPAN_KEYS, 0};
    rows->common_keys = (Range){0, SPAN_KEYS};

    for (size_t row = 0; row < rows->count; row++) {
        Range keys = overlap(queries[row].keys, (Range){start, start + SPAN_KEYS});

        keys = rows->keys[row] = (Range){keys.first - start, keys.end - start};
        rows->common_keys = overlap(rows->common_keys, keys);
        if (keys.first < keys.end) {
            rows->any_keys.first = smaller(rows->any_keys.first, keys.first);
            rows->any_keys.end = larger(rows->any_keys.end, keys.end);
        }
        memcpy(rows->queries + row * QUERY_STRIDE, queries[row].values, head_size * sizeof(float));
    }
}

void SIMD(attend)(const Span *span, float *partials)
{
    Rows rows; /* It is too large to be worth clearing. */

    rows.head = &span->head;
    rows.pages = span->pages + span->index * (SPAN_KEYS / PAGE_TOKENS);
    rows.next = span->next;
    rows.partial_size = partial_size(span->head.head_size);
    memset(partials, 0, span->query_count * rows.partial_size * sizeof(float));

    for (size_t first = 0; first < span->query_count; first += rows.count) {
        rows.count = next_tile_rows(span->query_count - first, ATTENTION_ROWS);
        rows.partials = partials + first * rows.partial_size;

        take_rows(span, span->queries + first, &rows);
        if (rows.any_keys.first < rows.any_keys.end) {
            attend_rows(span, &rows);
        }
        rows.next.page_count = 0;
    }
}

void SIMD(merge)(Partial *earlier, const Partial *later, size_t head_size, float scale)
{
    if (later->total == 0) {
        return;
    }
    if (earlier->total == 0) {
        memcpy(earlier, later, partial_size(head_size) * sizeof(float));
        return;
    }

    /* The Partial with the lower maximum is rescaled to the other's. */
    bool has_risen = later->largest > earlier->largest;
    const Partial *lower = has_risen ? earlier : later;
    const Partial *higher = has_risen ? later : earlier;
    float gap = (lower->largest - higher->largest) * scale;
    Vector factor = vector_exponential(vector_broadcast(gap));

    for (size_t column = 0; column < head_size; column += LANES) {
        vector_store(earlier->sums + column,
                     vector_multiply_add(vector_load(lower->sums + column), factor,
                                         vector_load(higher->sums + column)));
    }
    earlier->total = lower->total * factor.at[0][0] + higher->total;
    earlier->largest = higher->largest;
}

void SIMD(conclude)(const Partial *partial, size_t head_size, float *output)
{
    Vector scale = vector_broadcast(1.0F / partial->total);

    for (size_t column = 0; column < head_size; column += LANES) {
        vector_store_up_to(output + column, head_size - column,
                           vector_multiply(vector_load(partial->sums + column), scale));
    }
}
