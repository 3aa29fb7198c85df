#include "common/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "common/sizes.h"
#include "common/utf8.h"

/* PCRE2's own \s also takes U+180E, which Unicode no longer counts as a space. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

/* A sound pattern looks at each byte a few times. A runaway one is stopped soon after. */
enum {
    BASE_MATCH_LIMIT = 100000,
    MATCH_LIMIT_PER_BYTE = 16,
};

static const char *translate_escape(char letter, bool in_class)
{
    if (letter == 's') {
        return in_class ? WHITE_SPACE : "[" WHITE_SPACE "]";
    }
    return letter == 'S' && !in_class ? "[^" WHITE_SPACE "]" : NULL;
}

static Status translate(Text pattern, Buffer *translated)
{
    bool in_class = false;

    for (size_t offset = 0; offset < pattern.size;) {
        const char *next = pattern.data + offset;
        size_t size = *next == '\\' && offset + 1 < pattern.size ? 2 : 1;
        const char *replacement = size == 2 ? translate_escape(next[1], in_class) : NULL;
        Text text = replacement != NULL ? text_of(replacement) : (Text){next, size};

        TRY(buffer_append(translated, text.data, text.size));
        in_class = *next == '[' || (in_class && *next != ']');
        offset += size;
    }
    return success();
}

Status regex_compile(Text pattern, Regex **regex)
{
    if (pattern.size > MAX_PATTERN_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT, "a pattern is over the limit of %d bytes",
                       MAX_PATTERN_SIZE);
    }

    Buffer translated = {0};
    Status status = translate(pattern, &translated);
    int error = 0;
    size_t offset = 0;

    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)text_of_buffer(&translated).data, translated.size,
                      PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset, NULL);
    buffer_free(&translated);

    if (code == NULL && !failed(status)) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(error, reason, sizeof reason);
        status = failure(STATUS_INVALID_ARGUMENT, "'%.*s' is no valid pattern: %s",
                         (int)smaller(pattern.size, 200), pattern.data, (char *)reason);
    }
    if (failed(status)) {
        pcre2_code_free(code);
        return status;
    }

    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* Where it is denied, the interpreter runs. */
    *regex = (Regex *)code;
    return success();
}

void regex_destroy(Regex *regex)
{
    pcre2_code_free((pcre2_code *)regex);
}

typedef struct {
    const pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
} Search;

static Status search_all(const Search *search, Text text, MatchHandler handler, void *context)
{
    const size_t *bounds = pcre2_get_ovector_pointer(search->match);

    for (size_t offset = 0; offset < text.size;) {
        int result = pcre2_match(search->code, (PCRE2_SPTR)text.data, text.size, offset,
                                 PCRE2_NO_UTF_CHECK, search->match, search->limits);
        if (result == PCRE2_ERROR_NOMATCH) {
            break;
        }
        if (result < 0 || bounds[0] < offset || bounds[1] < bounds[0]) {
            return failure(STATUS_INVALID_ARGUMENT, "a pattern needs too much work to match");
        }
        TRY(handler(context, bounds[0], bounds[1]));

        offset = bounds[1];
        if (bounds[0] == offset && offset < text.size) {
            offset += utf8_first(text.data + offset, text.size - offset).length;
        }
    }
    return success();
}

Status regex_for_each(const Regex *regex, Text text, MatchHandler handler, void *context)
{
    Search search = {(const pcre2_code *)regex, pcre2_match_data_create(1, NULL),
                     pcre2_match_context_create(NULL)};
    Status status;

    if (search.match == NULL || search.limits == NULL) {
        status = out_of_memory("a search");
    } else {
        size_t limit = BASE_MATCH_LIMIT + MATCH_LIMIT_PER_BYTE * text.size;
        pcre2_set_match_limit(search.limits, (uint32_t)smaller(limit, UINT32_MAX));
        status = search_all(&search, text, handler, context);
    }

    pcre2_match_context_free(search.limits);
    pcre2_match_data_free(search.match);
    return status;
}
