#include "worker/engine/history.h"

#include "common/sizes.h"
#include "worker/forward/sampling.h"

static size_t match_length(const History *history, size_t position)
{
    size_t end = history_count(history);
    size_t most = smaller(position, LONGEST_MATCH);
    size_t length = 0;

    while (length < most && history_token(history, position - 1 - length) ==
                                history_token(history, end - 1 - length)) {
        length++;
    }
    return length;
}

bool history_find(const History *history, Text mask, Match *match)
{
    size_t end = history_count(history);
    size_t first = end - smaller(end, SEARCHED_TOKENS);
    size_t wanted_length = 0;

    for (size_t position = end; position-- > first && wanted_length <= LONGEST_MATCH;) {
        size_t length = match_length(history, position);

        if (length >= wanted_length &&
            sampling_mask_allows(mask, history_token(history, position))) {
            *match = (Match){position, length};
            wanted_length = length + 1;
        }
    }
    return wanted_length > 0;
}
