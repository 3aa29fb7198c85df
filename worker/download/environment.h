/* The variables that say how to reach a hub. They mean what they mean to huggingface_hub. */
#pragma once

#include "loader/files/file.h"

/* HF_HUB_OFFLINE, or TRANSFORMERS_OFFLINE where that is not set. */
bool environment_is_offline(void);

/* HF_ENDPOINT or the public hub, with a slash at its end. */
Status environment_hub_address(Path *address);

/* HF_HUB_DISABLE_IMPLICIT_TOKEN, which keeps back the variables' tokens as well as the saved one.
 */
bool environment_withholds_token(void);

/* Appends the token to send, if any: HF_TOKEN, HUGGING_FACE_HUB_TOKEN or else the saved one. */
Status environment_hub_token(Buffer *token);
