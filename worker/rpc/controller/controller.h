/* The thread that keeps a worker registered with its controller. Serving never waits for it. */
#pragma once

#include "worker/serving/serving.h"

typedef struct Controller Controller;

/* The worker must be ready, and a gRPC server running. `on_directive` is called from the thread. */
Status controller_start(const Serving *serving, const char *address, void (*on_directive)(void),
                        Controller **controller);

/* All three accept NULL. controller_send_news makes the next heartbeat due at once. */
bool controller_wants_drain(const Controller *controller);
void controller_send_news(Controller *controller);
void controller_stop(Controller *controller);
