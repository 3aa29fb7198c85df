/* A worker's current secrets, which follow their files, and the check of a caller's token. */
#pragma once

#include "worker/serving/secrets.h"

typedef struct Security Security;

/* The options' strings must outlive it. Destroy it whether or not this succeeds. */
Status security_load(const SecurityOptions *options, Security **security);

/* Accepts NULL. */
void security_destroy(Security *security);

/*
 * Looks at the files once. What has changed is taken at the second look that finds it the same,
 * since half of a token is a token too. A bad file leaves the old secret in place, with one
 * warning.
 */
void security_refresh(Security *security);

/* Starts a thread that calls security_refresh twice a second, if there are files. */
Status security_watch(Security *security);

/* The newest secrets, for any thread. It is cheap and cannot fail. Call secrets_release after. */
const Secrets *security_share(const Security *security);

bool security_has_tls(const Security *security);

/*
 * `header` is the caller's Authorization, and `key` its X-Api-Key, which has no scheme. Either may
 * be empty, and one that is right is enough. Without a token, all pass.
 */
Status security_check_token(const Security *security, Text header, Text key);
