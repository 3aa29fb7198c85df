#include "worker/text/chat/call_ids.h"

#include "common/hash.h"
#include "worker/text/output/call_format.h"

bool call_id_is_short(const json_t *id)
{
    return json_string_length(id) == CALL_ID_SIZE &&
           strspn(json_string_value(id), CALL_ID_ALPHABET) == CALL_ID_SIZE;
}

json_t *call_id_shorten(const json_t *id, size_t place)
{
    char letters[CALL_ID_SIZE];
    Text text = json_text(id);
    Digest digest;

    if (call_id_is_short(id)) {
        return json_stringn(text.data, text.size);
    }

    Hash hash = hash_start();
    hash_size(&hash, text.size > 0 ? 0 : place);
    hash_bytes(&hash, text.data, text.size);
    if (failed(hash_finish(&hash, &digest))) {
        return NULL;
    }

    for (size_t index = 0; index < CALL_ID_SIZE; index++) {
        letters[index] = CALL_ID_ALPHABET[digest.bytes[index] % strlen(CALL_ID_ALPHABET)];
    }
    return json_stringn(letters, CALL_ID_SIZE);
}

/* Maps each call's id to its place in the list. If calls share an id, the first counts. */
static json_t *index_calls(const json_t *calls)
{
    json_t *places = json_object();

    for (size_t place = json_array_size(calls); place-- > 0;) {
        Text id = json_text(json_field(json_array_get(calls, place), "id"));

        json_object_put(&places, id, json_integer((json_int_t)place));
    }
    return places;
}

/* Puts each result at its call's place in `sorted`, or in `strays`. Fails if out of memory. */
static bool match_results(const json_t *places, const json_t *results, json_t *sorted,
                          json_t *strays)
{
    bool is_whole = places != NULL;

    for (size_t index = 0; index < json_array_size(results) && is_whole; index++) {
        json_t *result = json_array_get(results, index);
        Text id = json_text(json_field(result, "tool_call_id"));
        const json_t *found = id.size > 0 ? json_object_getn(places, id.data, id.size) : NULL;
        size_t place = (size_t)json_integer_value(found);

        is_whole = found != NULL && json_is_null(json_array_get(sorted, place))
                       ? json_array_set(sorted, place, result) == 0
                       : json_array_append(strays, result) == 0;
    }
    return is_whole;
}

static void place_strays(const json_t *strays, json_t **sorted)
{
    for (size_t index = 0, gap = 0; index < json_array_size(strays); index++) {
        while (json_is_object(json_array_get(*sorted, gap))) {
            gap++;
        }
        if (json_array_set(*sorted, gap, json_array_get(strays, index)) != 0) {
            json_list_append(sorted, json_incref(json_array_get(strays, index)));
        }
    }
}

Status call_ids_sort_results(const json_t *calls, json_t **results)
{
    json_t *places = index_calls(calls);
    json_t *strays = json_array();
    json_t *sorted = json_array();

    for (size_t place = 0; place < json_array_size(calls); place++) {
        json_list_append(&sorted, json_null());
    }
    bool is_whole = match_results(places, *results, sorted, strays);
    place_strays(strays, &sorted);

    json_decref(places);
    json_decref(strays);
    json_decref(*results);
    *results = sorted;
    return is_whole && sorted != NULL ? success() : out_of_memory("a chat");
}
