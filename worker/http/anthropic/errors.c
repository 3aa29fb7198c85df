/* Errors in Anthropic's shape. */
#include "worker/http/anthropic/anthropic.h"

static const char *type_of(unsigned http_code)
{
    switch (http_code) {
    case MHD_HTTP_UNAUTHORIZED:
        return "authentication_error";
    case MHD_HTTP_FORBIDDEN:
        return "permission_error";
    case MHD_HTTP_NOT_FOUND:
        return "not_found_error";
    case HTTP_CONTENT_TOO_LARGE:
        return "request_too_large";
    case MHD_HTTP_TOO_MANY_REQUESTS:
        return "rate_limit_error";
    case MHD_HTTP_INTERNAL_SERVER_ERROR:
        return "api_error";
    case MHD_HTTP_SERVICE_UNAVAILABLE:
        return "overloaded_error";
    default:
        return "invalid_request_error";
    }
}

json_t *anthropic_error(const HttpRequest *request, unsigned http_code, Status status)
{
    return json_pack("{ss s{ss ss} ss}", "type", "error", "error", "type", type_of(http_code),
                     "message", status.message, "request_id", request->record.id);
}
