/* Keeps a worker's secrets up to date with their files, and checks callers' tokens. */
#pragma once

#include "worker/serving/secrets.h"

typedef struct Security Security;

/* The options' strings must outlive `security`. The caller destroys it even if this fails. */
Status security_load(const SecurityOptions *options, Security **security);

/* Accepts NULL. */
void security_destroy(Security *security);

/*
 * Reads the files once. A change takes effect only when two calls in a row have seen it, because a
 * half-written token would look valid. A bad file leaves the old secret in place, with one warning.
 */
void security_refresh(Security *security);

/* Starts a thread that calls security_refresh twice a second, if there are files. */
Status security_watch(Security *security);

/* Returns the newest secrets, cheaply and on any thread. The caller calls secrets_release. */
const Secrets *security_share(const Security *security);

bool security_has_tls(const Security *security);

/*
 * Checks a caller's token. `header` is its Authorization, and `key` its X-Api-Key, which has no
 * scheme. Either may be empty, and one that is right is enough. If the worker has no token, every
 * caller passes.
 */
Status security_check_token(const Security *security, Text header, Text key);
