/*
 * Harmony, the format of gpt-oss, makes an answer a series of messages. Each has a header, which
 * names its channel and perhaps a recipient:
 *
 *   <|channel|>analysis<|message|>REASONING<|end|>
 *   <|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS
 *
 * The prompt has written the first <|start|>assistant, and an end token closes the last message.
 */
#pragma once

#include "worker/text/output/reasoning.h"

#define HARMONY_ROLE "assistant"
#define HARMONY_TO " to="
#define HARMONY_FUNCTIONS "functions."
#define CHANNEL_OF_REASONING "analysis"
#define CHANNEL_OF_CALLS "commentary" /* Without a recipient, it has a preamble for the user. */
#define CHANNEL_OF_ANSWER "final"

typedef struct {
    Phrase start;
    Phrase channel;
    Phrase constrain;
    Phrase message;
    Phrase end;

    /* The stage in which the prompt ends. It is BEFORE_REASONING if a header comes next. */
    ReasoningStage first_stage;

    /* The answer's text is constrained, so its message is the last, whatever it contains. */
    bool ends_with_text;
} Channels;

/*
 * If a message starts here, takes its header and moves to its stage, IN_REASONING or IN_ANSWER. For
 * a call, `function` is set to the tool's name. Returns false if the cursor must wait for more
 * text, or if its next byte is part of the current message.
 *
 * A model that is not constrained sometimes garbles a header, so every text has a reading.
 */
bool channels_advance(const Channels *channels, ReasoningStage *stage, Cursor *cursor,
                      Text *function);
