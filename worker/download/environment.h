/* The environment variables that say how to reach a hub, read as huggingface_hub reads them. */
#pragma once

#include "loader/files/file.h"

/* Whether HF_HUB_OFFLINE is true. If it is not set, TRANSFORMERS_OFFLINE decides. */
bool environment_is_offline(void);

/* Gives HF_ENDPOINT, or else the public hub's URL, with a trailing slash. */
Status environment_hub_address(Path *address);

/* Whether HF_HUB_DISABLE_IMPLICIT_TOKEN is true. No token is then sent, not even HF_TOKEN. */
bool environment_withholds_token(void);

/* Appends the token to send, if any: HF_TOKEN, HUGGING_FACE_HUB_TOKEN or else the saved one. */
Status environment_hub_token(Buffer *token);
