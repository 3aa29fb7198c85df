#include "worker/constraints/channel_frame.h"

#include "worker/constraints/phrase_frame.h"

/* Builds the frame of a marker and then one of the words, whose list ends with NULL. */
static const Frame *marked(Workspace *workspace, const Phrase *marker, const char *const *words)
{
    LIST(Text) texts = {0};

    for (; *words != NULL; words++) {
        LIST_PUSH(workspace, texts, text_of(*words));
    }
    return FRAME_SEQUENCE(workspace, frame_of_phrase(workspace, marker->text),
                          frame_switch(workspace, texts.items, NULL, texts.count));
}

#define MARKED(workspace, marker, ...) \
    marked(workspace, marker, (const char *const[]){__VA_ARGS__, NULL})

/* A header may end with the type of its message, which the model writes in several ways. */
static const Frame *frame_of_header_end(Workspace *workspace, const Channels *channels)
{
    const Frame *constrained =
        FRAME_SEQUENCE(workspace, frame_optional(workspace, frame_of_phrase(workspace, " ")),
                       MARKED(workspace, &channels->constrain, "json", "JSON"));
    const Frame *bare = MARKED(workspace, &(Phrase){""}, "", " json", " code");

    return FRAME_SEQUENCE(workspace, FRAME_EITHER(workspace, constrained, bare),
                          frame_of_phrase(workspace, channels->message.text));
}

CallHeader frame_of_call_header(Workspace *workspace, const Channels *channels,
                                RecipientPlace place)
{
    const Frame *channel =
        MARKED(workspace, &channels->channel, CHANNEL_OF_CALLS, CHANNEL_OF_REASONING);
    const Frame *to = frame_of_phrase(workspace, HARMONY_TO HARMONY_FUNCTIONS);
    const Frame *end = frame_of_header_end(workspace, channels);

    return place == RECIPIENT_BEFORE_CHANNEL
               ? (CallHeader){to, FRAME_SEQUENCE(workspace, channel, end)}
               : (CallHeader){FRAME_SEQUENCE(workspace, channel, to), end};
}

static const Frame *frame_of_final_header(Workspace *workspace, const Channels *channels)
{
    return FRAME_SEQUENCE(workspace, MARKED(workspace, &channels->channel, CHANNEL_OF_ANSWER),
                          frame_of_header_end(workspace, channels));
}

/* Builds the frame of each header after which the text is free. */
static const Frame *frame_of_free_header(Workspace *workspace, const ReplySyntax *syntax)
{
    const Channels *channels = &syntax->channels;
    const Frame *message = frame_of_phrase(workspace, channels->message.text);

    if (syntax->text_kind != TEXT_FREE) {
        return FRAME_SEQUENCE(workspace,
                              MARKED(workspace, &channels->channel, CHANNEL_OF_REASONING), message);
    }

    const Frame *channel =
        MARKED(workspace, &channels->channel, CHANNEL_OF_REASONING, CHANNEL_OF_CALLS);
    return FRAME_EITHER(workspace, FRAME_SEQUENCE(workspace, channel, message),
                        frame_of_final_header(workspace, channels));
}

static const Frame *frame_of_free_body(Workspace *workspace, const ReplySyntax *syntax)
{
    const Channels *channels = &syntax->channels;
    const TextStop stops[] = {{&channels->end}, {&channels->start}, {&channels->channel}};

    return frame_of_text_without(workspace, syntax, stops, COUNT_OF(stops));
}

/* Builds the frame of the message that must end an answer, or returns NULL if there is none. */
static const Frame *frame_of_last_message(Workspace *workspace, const Channels *channels,
                                          const Frame *text, const Frame *call)
{
    if (text == NULL) {
        return call;
    }

    const Frame *answer =
        FRAME_SEQUENCE(workspace, frame_of_final_header(workspace, channels), text);
    return call != NULL ? FRAME_EITHER(workspace, answer, call) : answer;
}

/* If the answer's text is free, the answer may end in any message, as an unconstrained one may. */
const Frame *frame_of_messages(Workspace *workspace, const ReplySyntax *syntax, const Frame *text,
                               const Frame *call)
{
    const Channels *channels = &syntax->channels;

    if (channels->first_stage == IN_ANSWER && text != NULL) {
        return text;
    }

    const Frame *nothing = frame_of_phrase(workspace, "");
    const Frame *header = frame_of_free_header(workspace, syntax);
    const Frame *last = frame_of_last_message(workspace, channels, text, call);
    const Frame *next = FRAME_SEQUENCE(workspace, frame_of_phrase(workspace, channels->end.text),
                                       MARKED(workspace, &channels->start, HARMONY_ROLE));

    /* These are the messages with free text, from the first one's text on. */
    const Frame *bodies = frame_repeat(workspace, frame_of_free_body(workspace, syntax),
                                       FRAME_SEQUENCE(workspace, next, header));
    const Frame *ending = last != NULL ? FRAME_SEQUENCE(workspace, next, last) : nothing;
    const Frame *rest =
        FRAME_SEQUENCE(workspace, bodies,
                       syntax->text_kind == TEXT_FREE ? frame_optional(workspace, ending) : ending);

    if (channels->first_stage != BEFORE_REASONING) {
        return rest;
    }
    rest = FRAME_SEQUENCE(workspace, header, rest);
    return last != NULL ? FRAME_EITHER(workspace, rest, last) : rest;
}
