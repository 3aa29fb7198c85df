/* Builds a Bpe from the "model" of tokenizer.json. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker/text/tokenizer/bpe.h"

uint32_t bpe_find(const Bpe *bpe, Text token)
{
    const json_t *id = json_object_getn(bpe->vocab, token.data, token.size);

    return id != NULL ? (uint32_t)json_number_value(id) : NO_TOKEN;
}

static Status parse_vocab(json_t *model, Bpe *bpe)
{
    const char *token = NULL;
    json_t *value = NULL;

    if (json_object_size(json_field(model, "vocab")) == 0) {
        return json_wrong_field(model, "vocab", "a map from tokens to ids");
    }
    bpe->vocab = json_incref(json_field(model, "vocab"));

    json_object_foreach (bpe->vocab, token, value) {
        size_t id = 0;
        if (!json_as_index(value, MAX_TOKEN_ID, &id)) {
            return status_within("vocab", json_wrong_field(bpe->vocab, token, "a token id"));
        }
        bpe->id_count = larger(bpe->id_count, id + 1);
    }
    return success();
}

/*
 * Fills in `longest_with`. If two tokens share an id, a merge's result may cover more text than its
 * spelling, so the sizes would be no bound and are left at zero.
 */
static Status measure_tokens(Bpe *bpe)
{
    const char *token = NULL;
    json_t *value = NULL;
    bool *is_taken = calloc(bpe->id_count, sizeof *is_taken);
    if (is_taken == NULL) {
        return out_of_memory("the vocabulary");
    }

    json_object_foreach (bpe->vocab, token, value) {
        size_t id = (size_t)json_number_value(value);
        size_t size = strlen(token);

        if (is_taken[id]) {
            memset(bpe->longest_with, 0, sizeof bpe->longest_with);
            break;
        }
        is_taken[id] = true;

        for (size_t index = 0; index < size; index++) {
            uint32_t *longest = &bpe->longest_with[(uint8_t)token[index]];
            *longest = (uint32_t)larger(*longest, size);
        }
    }
    free(is_taken);
    return success();
}

/* A merge is written "left right" or ["left", "right"]. */
static Status parse_merge(const Bpe *bpe, const json_t *entry, Buffer *joined, Merge *merge)
{
    Text left = json_text(json_array_get(entry, 0));
    Text right = json_text(json_array_get(entry, 1));
    Text whole = json_text(entry);
    const char *space = memchr(whole.data, ' ', whole.size);

    if (space != NULL) {
        left = (Text){whole.data, (size_t)(space - whole.data)};
        right = (Text){space + 1, whole.size - left.size - 1};
    }

    joined->size = 0;
    TRY(buffer_append(joined, left.data, left.size));
    TRY(buffer_append(joined, right.data, right.size));

    merge->left = bpe_find(bpe, left);
    merge->right = bpe_find(bpe, right);
    merge->result = bpe_find(bpe, text_of_buffer(joined));

    if (merge->left == NO_TOKEN || merge->right == NO_TOKEN || merge->result == NO_TOKEN) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "entry %u of 'merges' is no pair of tokens that join into a third",
                       merge->rank);
    }
    return success();
}

/* If a pair is listed twice, the later entry sorts first, because it wins in `tokenizers`. */
static int compare_merges(const void *left, const void *right)
{
    const Merge *first = left;
    const Merge *second = right;

    if (first->left != second->left) {
        return first->left < second->left ? -1 : 1;
    }
    if (first->right != second->right) {
        return first->right < second->right ? -1 : 1;
    }
    return first->rank > second->rank ? -1 : 1;
}

static Status parse_merges(const json_t *model, Buffer *joined, Bpe *bpe)
{
    const json_t *entries = json_field(model, "merges");
    size_t count = json_array_size(entries);

    if (!json_is_array(entries)) {
        return json_wrong_field(model, "merges", "a list");
    }
    bpe->merges = calloc(count + 1, sizeof *bpe->merges);
    bpe->first_merge = calloc(bpe->id_count + 1, sizeof *bpe->first_merge);
    if (bpe->merges == NULL || bpe->first_merge == NULL) {
        return out_of_memory("the merges");
    }

    for (size_t rank = 0; rank < count; rank++) {
        Merge *merge = &bpe->merges[rank];
        merge->rank = (uint32_t)rank;
        TRY(parse_merge(bpe, json_array_get(entries, rank), joined, merge));
        bpe->first_merge[merge->left + 1]++;
    }

    qsort(bpe->merges, count, sizeof *bpe->merges, compare_merges);
    for (size_t id = 0; id < bpe->id_count; id++) {
        bpe->first_merge[id + 1] += bpe->first_merge[id];
    }
    return success();
}

static Status parse_fallbacks(const json_t *model, Bpe *bpe)
{
    const char *unknown = NULL;
    bool byte_fallback = false;

    TRY(json_get_bool(model, "byte_fallback", &byte_fallback));
    for (unsigned byte = 0; byte < COUNT_OF(bpe->byte_tokens); byte++) {
        char token[8];
        snprintf(token, sizeof token, "<0x%02X>", byte);
        bpe->byte_tokens[byte] = byte_fallback ? bpe_find(bpe, text_of(token)) : NO_TOKEN;
    }

    TRY(json_get_bool(model, "fuse_unk", &bpe->fuse_unknown));
    TRY(json_get_string(model, "unk_token", &unknown));
    bpe->unknown = unknown != NULL ? bpe_find(bpe, text_of(unknown)) : NO_TOKEN;
    return success();
}

Status bpe_parse(json_t *model, Bpe *bpe)
{
    static const char *const refused[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    double dropout = 0;

    if (json_field(model, "type") != NULL && !json_field_is(model, "type", "BPE")) {
        return json_unsupported_field(model, "type", "it must be \"BPE\"");
    }
    for (size_t index = 0; index < COUNT_OF(refused); index++) {
        if (!json_is_unset(json_field(model, refused[index]))) {
            return json_unsupported_field(model, refused[index], "it must be null");
        }
    }
    TRY(json_get_number(model, "dropout", &dropout));
    if (dropout != 0) {
        return json_unsupported_field(model, "dropout", "it is for training; set it to null");
    }

    TRY(json_get_bool(model, "ignore_merges", &bpe->ignore_merges));
    TRY(parse_vocab(model, bpe));
    TRY(measure_tokens(bpe));
    TRY(parse_fallbacks(model, bpe));

    Buffer joined = {0};
    Status status = parse_merges(model, &joined, bpe);
    buffer_free(&joined);
    return status;
}

bool bpe_merges_equal(const Bpe *first, const Bpe *second)
{
    size_t count = first->first_merge[first->id_count];

    return count == second->first_merge[second->id_count] &&
           memcmp(first->merges, second->merges, count * sizeof(Merge)) == 0;
}

static void free_tables(Bpe *bpe)
{
    if (!bpe->borrows_tables) {
        json_decref(bpe->vocab);
        free(bpe->merges);
        free(bpe->first_merge);
    }
}

void bpe_borrow_tables(Bpe *bpe, const Bpe *lender)
{
    free_tables(bpe);
    bpe->vocab = lender->vocab;
    bpe->id_count = lender->id_count;
    memcpy(bpe->longest_with, lender->longest_with, sizeof bpe->longest_with);
    bpe->merges = lender->merges;
    bpe->first_merge = lender->first_merge;
    bpe->borrows_tables = true;
}

void bpe_free(Bpe *bpe)
{
    free_tables(bpe);
    *bpe = (Bpe){0};
}
