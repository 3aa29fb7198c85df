#include "worker/rpc/controller/controller.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/random.h"
#include "common/system.h"
#include "worker/rpc/controller/registration.h"

#define FIRST_PAUSE 0.1
#define LONGEST_PAUSE 5.0

struct Controller {
    Membership membership;
    pthread_t thread;
};

static bool goes_on(const Membership *membership)
{
    return !atomic_load(&membership->is_stopping);
}

/* Sleeps for 50 to 100% of `seconds`, so that workers do not all reconnect at once. */
static void pause_about(const Membership *membership, double seconds)
{
    double end = system_seconds() + seconds * (1 + random_fraction(system_random())) / 2;

    while (goes_on(membership) && system_seconds() < end) {
        system_sleep(fmin(end - system_seconds(), 0.05));
    }
}

static void *controller_main(void *argument)
{
    Membership *membership = argument;
    Status logged = success();

    for (double pause = FIRST_PAUSE; goes_on(membership); pause = fmin(2 * pause, LONGEST_PAUSE)) {
        double start = system_seconds();
        Status ending = registration_run(membership);
        bool has_lasted = system_seconds() - start > 2 * LONGEST_PAUSE;

        if (goes_on(membership) && (has_lasted || strcmp(ending.message, logged.message) != 0)) {
            log_warning("trying the controller at %s again: %s", membership->address,
                        ending.message);
            logged = ending;
        }
        pause = has_lasted ? FIRST_PAUSE : pause;
        pause_about(membership, pause);
    }
    return NULL;
}

Status controller_start(const Serving *serving, const char *address, void (*on_directive)(void),
                        Controller **started)
{
    Controller *controller = malloc(sizeof *controller);
    if (controller == NULL) {
        return out_of_memory("the controller's thread");
    }

    controller->membership = (Membership){serving, address, on_directive, .heartbeat_seconds = 1};
    int error = pthread_create(&controller->thread, NULL, controller_main, &controller->membership);
    if (error != 0) {
        free(controller);
        return status_from_errno(error, "starting the controller's thread");
    }
    *started = controller;
    return success();
}

bool controller_wants_drain(const Controller *controller)
{
    return controller != NULL && atomic_load(&controller->membership.wants_drain);
}

void controller_send_news(Controller *controller)
{
    if (controller != NULL) {
        atomic_store(&controller->membership.has_news, true);
    }
}

void controller_stop(Controller *controller)
{
    if (controller != NULL) {
        atomic_store(&controller->membership.is_stopping, true);
        pthread_join(controller->thread, NULL);
        free(controller);
    }
}
