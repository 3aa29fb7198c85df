#include "worker/engine/speculation/drafter.h"

#include "common/system.h"

/* One guess moves a hit rate this share of the way to 1 or to 0. */
#define LEARNING_RATE 0.1F

/* The time for a constrained draft. Each token needs a mask, and a slow job would miss a pass. */
#define GUIDED_SECONDS 400e-6

static const struct {
    size_t match_length; /* The shortest match that counts as this kind of evidence. */
    float first_hit_rate;
} kinds[EVIDENCE_KINDS] = {
    [EVIDENCE_FORCED] = {0, 0.9F},   [EVIDENCE_FORCED_START] = {0, 0.7F},
    [EVIDENCE_MATCH_1] = {1, 0.25F}, [EVIDENCE_MATCH_2] = {2, 0.4F},
    [EVIDENCE_MATCH_3] = {3, 0.55F}, [EVIDENCE_MATCH_5] = {5, 0.7F},
    [EVIDENCE_MATCH_8] = {8, 0.8F},  [EVIDENCE_LONGEST_MATCH] = {LONGEST_MATCH, 0.9F},
};

typedef struct {
    bool exists;
    uint32_t token;
    Evidence evidence;
    Match match; /* Its length is zero unless the history is the only evidence. */
} Guess;

void drafter_start(Drafter *drafter, const Prompt *prompt, const NgramIndex *index)
{
    drafter->history = history_start(prompt->tokens, prompt->token_count, index);
    for (Evidence kind = 0; kind < EVIDENCE_KINDS; kind++) {
        drafter->hit_rates[kind] = kinds[kind].first_hit_rate;
    }
}

void drafter_free(Drafter *drafter)
{
    history_free(&drafter->history);
    for (size_t index = 0; index < MAX_DRAFT; index++) {
        buffer_free(&drafter->masks[index]);
    }
}

void drafter_learn(Drafter *drafter, const uint32_t *tokens, size_t count)
{
    for (size_t index = 0; index < smaller(count, drafter->guess_count); index++) {
        float *rate = &drafter->hit_rates[drafter->evidence[index]];
        float outcome = tokens[index] == drafter->tokens[index].token ? 1 : 0;

        *rate += LEARNING_RATE * (outcome - *rate);
    }
    drafter->count = drafter->guess_count = 0;
}

Status drafter_prepare(Drafter *drafter, const IdList *answer, DraftLimits limits)
{
    drafter->limits = limits;
    if (limits.count == 0) {
        return success();
    }

    IdList *known = &drafter->history.tokens.own;
    TRY(id_list_reserve(known, answer->count + MAX_DRAFT));
    return id_list_extend(known, answer->items + known->count, answer->count - known->count);
}

static Evidence evidence_of(size_t match_length)
{
    Evidence kind = EVIDENCE_LONGEST_MATCH;

    while (kinds[kind].match_length > match_length) {
        kind--;
    }
    return kind;
}

/* Extends the last guess's match if the mask allows, since no other can have become longer. */
static Match find_match(const History *history, Text allowed, Match last)
{
    Match next = {last.position + 1, last.length + 1};
    bool goes_on = last.length > 0 &&
                   sampling_mask_allows(allowed, tokens_at(&history->tokens, next.position));

    return goes_on ? next : history_find(history, allowed);
}

/* Replaces the last guess, which is in `guess`, by the next one. */
static Status guess_next(const History *history, const Mask *mask, Text allowed, Guess *guess)
{
    const Tokens *tokens = &history->tokens;
    Match match = find_match(history, allowed, guess->match);
    Forcing forcing;

    TRY(mask_find_forcing(mask, allowed, &forcing));
    if (forcing.has_token) {
        /* The history knows better than the longest token how the model cuts up forced text. */
        uint32_t token = match.length >= 2 ? tokens_at(tokens, match.position) : forcing.token;
        *guess = (Guess){true, token, EVIDENCE_FORCED};
    } else if (forcing.size > 0 &&
               (match.length > 0 || history_find_allowed(history, allowed, &match.position))) {
        *guess = (Guess){true, tokens_at(tokens, match.position), EVIDENCE_FORCED_START};
    } else if (match.length > 0) {
        *guess = (Guess){true, tokens_at(tokens, match.position), evidence_of(match.length), match};
    } else {
        *guess = (Guess){0};
    }
    return success();
}

static size_t times_drafted(const Drafter *drafter, uint32_t token)
{
    size_t times = 0;

    for (size_t index = 0; index < drafter->count; index++) {
        times += drafter->tokens[index].token == token;
    }
    return times;
}

/* Adds the last guess to the draft, unless nothing could follow it. */
static Status add_guess(Drafter *drafter, Mask *mask, const Adjustments *adjustments)
{
    DraftToken *drafted = &drafter->tokens[drafter->count];
    IdList *answer = &drafter->history.tokens.own;
    bool can_go_on = false;

    TRY(mask_look_ahead(mask, drafted->token, answer->count + 1, &drafter->masks[drafter->count],
                        &can_go_on));
    if (!can_go_on) {
        return success();
    }

    drafted->mask =
        mask->matcher != NULL ? text_of_buffer(&drafter->masks[drafter->count]) : mask->bits;
    drafted->is_penalized = penalties_follow_answer(&mask->prompt->penalties);
    drafted->adjustment = adjustments_foresee(adjustments, &mask->prompt->penalties, drafted->token,
                                              times_drafted(drafter, drafted->token) + 1);
    answer->items[answer->count++] = drafted->token;
    drafter->count++;
    return success();
}

static Status fill_draft(Drafter *drafter, Mask *mask, const Adjustments *adjustments)
{
    double deadline = mask->matcher != NULL ? system_seconds() + GUIDED_SECONDS : 0;
    Text allowed = mask->bits;
    Guess guess = {0};
    float chance = 1;

    for (size_t index = 0; index < drafter->limits.count; index++) {
        TRY(guess_next(&drafter->history, mask, allowed, &guess));
        if (!guess.exists) {
            break;
        }

        chance *= drafter->hit_rates[guess.evidence];
        drafter->tokens[index].token = guess.token;
        drafter->chances[index] = chance;
        drafter->evidence[index] = guess.evidence;
        drafter->guess_count++;

        if (chance >= drafter->limits.least_chance && !prompt_ends_at(mask->prompt, guess.token)) {
            TRY(add_guess(drafter, mask, adjustments));
        }
        if (drafter->count == index || (mask->matcher != NULL && system_seconds() > deadline)) {
            break;
        }
        allowed = drafter->tokens[index].mask;
    }
    return success();
}

Status drafter_draft(Drafter *drafter, Mask *mask, const Adjustments *adjustments)
{
    if (drafter->limits.count == 0) {
        return success();
    }

    /* The drafted tokens are in the history only while they are matched. */
    Status status = fill_draft(drafter, mask, adjustments);
    drafter->history.tokens.own.count -= drafter->count;
    return status;
}
