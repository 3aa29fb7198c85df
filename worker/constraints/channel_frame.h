/*
 * Builds the frames of Harmony's messages (see text/output/channels.h). They allow only headers
 * that are well formed. These functions run under workspace_try.
 */
#pragma once

#include "worker/constraints/match/frame.h"
#include "worker/text/output/reply_syntax.h"

typedef enum {
    RECIPIENT_BEFORE_CHANNEL,
    RECIPIENT_AFTER_CHANNEL,
    RECIPIENT_PLACE_COUNT,
} RecipientPlace;

/* A call is:  before_name NAME after_name ARGUMENTS */
typedef struct {
    const Frame *before_name;
    const Frame *after_name;
} CallHeader;

CallHeader frame_of_call_header(Workspace *workspace, const Channels *channels,
                                RecipientPlace place);

/* This is frame_of_answer for a format with channels. `call` includes its header. */
const Frame *frame_of_messages(Workspace *workspace, const ReplySyntax *syntax, const Frame *text,
                               const Frame *call);
