#include "worker/rpc/calls/library_log.h"

#include <grpc/support/log.h>

#include "common/log.h"

/* Later versions log through Abseil, which has no interface for C. */
#ifdef HAVE_GPR_SET_LOG_FUNCTION
static void pass_on(gpr_log_func_args *event)
{
    if (event->severity == GPR_LOG_SEVERITY_ERROR) {
        log_warning("gRPC: %s", event->message);
    } else {
        log_info("gRPC: %s", event->message);
    }
}
#endif

void library_log_capture(void)
{
#ifdef HAVE_GPR_SET_LOG_FUNCTION
    gpr_set_log_function(pass_on);
#endif
}
