#include "worker/text/tokenizer/token_list.h"

#include <stdlib.h>

/* The state of building a TokenList. */
typedef struct {
    TokenList *list;
    const Bpe *bpe;
    const TokenizerConfig *config;

    json_t *places;   /* Maps a spelling to its index in the list. */
    json_t *declared; /* The config's declared tokens, less those that tokenizer.json overrides. */
    uint32_t next_id;
} Listing;

static ListedToken *find(const Listing *listing, Text content)
{
    const json_t *place = json_object_getn(listing->places, content.data, content.size);

    return place != NULL ? token_list_at(listing->list, (size_t)json_integer_value(place)) : NULL;
}

static Status note_place(Listing *listing, Text content, size_t index)
{
    json_t *place = json_integer((json_int_t)index);

    return json_object_setn_new(listing->places, content.data, content.size, place) == 0
               ? success()
               : out_of_memory("the added tokens");
}

static Status append(Listing *listing, ListedToken token)
{
    TRY(note_place(listing, token.content, token_list_count(listing->list)));
    listing->next_id = (uint32_t)larger(listing->next_id, (size_t)token.match.id + 1);
    return buffer_append(&listing->list->tokens, &token, sizeof token);
}

/* Converts an entry that has passed token_check. */
static ListedToken token_of(const json_t *entry, bool is_special, uint32_t id)
{
    const json_t *normalized = json_field(entry, "normalized");

    is_special = is_special || json_is_true(json_field(entry, "special"));
    return (ListedToken){
        .match = {.id = id,
                  .single_word = json_is_true(json_field(entry, "single_word")),
                  .strip_left = json_is_true(json_field(entry, "lstrip")),
                  .strip_right = json_is_true(json_field(entry, "rstrip"))},
        .is_special = is_special,
        .is_normalized = normalized != NULL ? json_is_true(normalized) : !is_special,
        .content = token_content(entry),
    };
}

/* The `tokenizers` library numbers new tokens itself, whatever id a file gives them. */
static Status add_or_update(Listing *listing, const json_t *entry, bool is_special)
{
    ListedToken *known = find(listing, token_content(entry));
    if (known != NULL) {
        *known = token_of(entry, is_special, known->match.id);
        return success();
    }

    uint32_t id = bpe_find(listing->bpe, token_content(entry));
    return append(listing, token_of(entry, is_special, id != NO_TOKEN ? id : listing->next_id));
}

/* Settles each id that the list has under one spelling and the config declares under a new one. */
static Status settle_conflicts(Listing *listing, bool has_own_file)
{
    const TokenizerConfig *config = listing->config;

    for (size_t index = 0; index < token_list_count(listing->list); index++) {
        ListedToken *token = token_list_at(listing->list, index);
        Decimal id = digits_of(token->match.id);
        const json_t *entry = json_object_get(listing->declared, id.text);

        if (entry == NULL || find(listing, token_content(entry)) != NULL) {
            continue;
        }

        bool is_in_vocab = bpe_find(listing->bpe, token->content) != NO_TOKEN;
        if (has_own_file && config->is_legacy) {
            json_object_del(listing->declared, id.text);
        } else if (!has_own_file || (config->rebuilds_added_tokens && !is_in_vocab)) {
            json_object_deln(listing->places, token->content.data, token->content.size);
            *token = token_of(entry, false, token->match.id);
            TRY(note_place(listing, token->content, index));
        }
    }
    return success();
}

static int compare_ids(const void *first, const void *second)
{
    uint32_t left = *(const uint32_t *)first;
    uint32_t right = *(const uint32_t *)second;

    return (left > right) - (left < right);
}

static Status add_declared(Listing *listing, IdList *ids)
{
    const char *key = NULL;
    json_t *entry = NULL;

    json_object_foreach (listing->declared, key, entry) {
        TRY(id_list_push(ids, (uint32_t)strtoul(key, NULL, 10)));
    }
    if (ids->count > 0) {
        qsort(ids->items, ids->count, sizeof *ids->items, compare_ids);
    }

    for (size_t index = 0; index < ids->count; index++) {
        entry = json_object_get(listing->declared, digits_of(ids->items[index]).text);
        if (!listing->config->is_legacy || find(listing, token_content(entry)) == NULL) {
            TRY(add_or_update(listing, entry, false));
        }
    }
    return success();
}

/* A token that tokenizer.json or the config describes keeps that description. */
static Status add_special(Listing *listing, const json_t *entry, size_t described_count)
{
    const ListedToken *known = find(listing, token_content(entry));
    bool is_described = known != NULL && known < token_list_at(listing->list, described_count);

    return json_is_null(entry) || is_described ? success() : add_or_update(listing, entry, true);
}

static Status add_specials(Listing *listing, size_t described_count)
{
    const TokenizerConfig *config = listing->config;
    const char *role = NULL;
    json_t *entry = NULL;

    json_object_foreach (config->named, role, entry) {
        TRY(add_special(listing, entry, described_count));

        ListedToken *token = find(listing, token_content(entry));
        if (token != NULL && config->rebuilds_added_tokens) {
            token->is_special = true;
        }
    }
    for (size_t index = 0; index < json_array_size(config->unnamed); index++) {
        TRY(add_special(listing, json_array_get(config->unnamed, index), described_count));
    }
    return success();
}

static int compare_tokens(const void *first, const void *second)
{
    return compare_ids(&((const ListedToken *)first)->match.id,
                       &((const ListedToken *)second)->match.id);
}

static Status apply_config(Listing *listing, bool has_own_file)
{
    TokenList *list = listing->list;
    size_t count_before = token_list_count(list);
    IdList ids = {0};

    TRY(settle_conflicts(listing, has_own_file));
    Status status = add_declared(listing, &ids);
    id_list_free(&ids);
    TRY(status);

    TRY(add_specials(listing, listing->config->is_legacy ? count_before : token_list_count(list)));
    if (list->tokens.size > 0) {
        qsort(list->tokens.data, token_list_count(list), sizeof(ListedToken), compare_tokens);
    }
    return success();
}

static Status start(Listing *listing)
{
    json_t *declared = listing->config->declared;

    listing->next_id = (uint32_t)json_object_size(listing->bpe->vocab);
    listing->places = json_object();
    listing->declared = json_object();

    return listing->places != NULL && listing->declared != NULL &&
                   (declared == NULL || json_object_update(listing->declared, declared) == 0)
               ? success()
               : out_of_memory("the added tokens");
}

static Status finish(Listing *listing, Status status)
{
    json_decref(listing->places);
    json_decref(listing->declared);
    return status;
}

static Status list_file(Listing *listing, const json_t *added)
{
    TRY(start(listing));
    for (size_t index = 0; index < json_array_size(added); index++) {
        TRY(token_check(json_array_get(added, index)));
        TRY(add_or_update(listing, json_array_get(added, index), false));
    }
    return apply_config(listing, true);
}

Status token_list_of_file(const json_t *added, const Bpe *bpe, const TokenizerConfig *config,
                          TokenList *list)
{
    Listing listing = {list, bpe, config};

    return finish(&listing, list_file(&listing, added));
}

static Status list_model(Listing *listing, const TokenList *model)
{
    TRY(start(listing));
    for (size_t index = 0; index < token_list_count(model); index++) {
        TRY(append(listing, *token_list_at(model, index)));
    }
    return apply_config(listing, false);
}

Status token_list_of_model(const TokenList *model, const Bpe *bpe, const TokenizerConfig *config,
                           TokenList *list)
{
    Listing listing = {list, bpe, config};

    return finish(&listing, list_model(&listing, model));
}

void token_list_free(TokenList *list)
{
    buffer_free(&list->tokens);
}
