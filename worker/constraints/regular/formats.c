#include "worker/constraints/regular/formats.h"

#include "common/sizes.h"
#include "worker/constraints/regular/pattern.h"

#define HEX "[0-9A-Fa-f]"

/* Dates and times follow RFC 3339, less the year 0000 and leap seconds, which pydantic refuses. */
#define MULTIPLE_OF_4 "(0[48]|[2468][048]|[13579][26])"
#define LEAP_YEAR "([0-9]{2}" MULTIPLE_OF_4 "|" MULTIPLE_OF_4 "00)"
#define MONTH_AND_DAY                                                   \
    "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|" \
    "(0[13578]|1[02])-31)"
#define DATE "((?!0000)[0-9]{4}-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define HOUR_AND_MINUTE "([01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME HOUR_AND_MINUTE ":[0-5][0-9](\\.[0-9]+)?([Zz]|[+-]" HOUR_AND_MINUTE ")"

/* Durations follow RFC 3339, appendix A. No unit between two others may be left out. */
#define DAYS "[0-9]+D"
#define MONTHS "[0-9]+M(" DAYS ")?"
#define YEARS "[0-9]+Y(" MONTHS ")?"
#define SECONDS "[0-9]+S"
#define MINUTES "[0-9]+M(" SECONDS ")?"
#define HOURS "[0-9]+H(" MINUTES ")?"
#define CLOCK_TIME "T(" HOURS "|" MINUTES "|" SECONDS ")"
#define DURATION "P((" YEARS "|" MONTHS "|" DAYS ")(" CLOCK_TIME ")?|" CLOCK_TIME "|[0-9]+W)"

/* UUIDs follow RFC 4122. */
#define UUID HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"

/* Host names follow RFC 1123. */
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define HOSTNAME "(?=.{1,253}$)" LABEL "(\\." LABEL ")*"

/* Email follows RFC 5321, less quotes, address literals and dotless domains, which ajv refuses. */
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL "(?=.{1,254}$)(?=[^@]{1,64}@)" ATOM "(\\." ATOM ")*@" LABEL "(\\." LABEL ")+"

/* IP addresses and URIs follow RFC 3986, appendix A. */
#define OCTET "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define H16 HEX "{1,4}"
#define GROUPS(count) "(" H16 ":){" #count "}"
#define GAP_AFTER(most) "(" H16 "(:" H16 "){0," #most "})?::"
#define LS32 "(" H16 ":" H16 "|" IPV4 ")"
/* clang-format off */
#define IPV6                                                                          \
    "((" GROUPS(6) "|::" GROUPS(5) "|" GAP_AFTER(0) GROUPS(4) "|" GAP_AFTER(1) GROUPS(3) \
    "|" GAP_AFTER(2) GROUPS(2) "|" GAP_AFTER(3) GROUPS(1) "|" GAP_AFTER(4) ")" LS32     \
    "|" GAP_AFTER(5) H16 "|" GAP_AFTER(6) ")"

#define PLAIN "-A-Za-z0-9._~!$&'()*+,;="
#define ENCODED(others) "([" PLAIN others "]|%" HEX "{2})"
#define HOST "(\\[(" IPV6 "|[Vv]" HEX "+\\.[" PLAIN ":]+)\\]|" ENCODED("") "*)"
#define AUTHORITY "(" ENCODED(":") "*@)?" HOST "(:[0-9]*)?"
#define PATH ENCODED(":@/") "*"
#define QUERY ENCODED(":@/?") "*"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define AFTER_SCHEME "(//" AUTHORITY "(/" PATH ")?|(?!//)" PATH ")(\\?" QUERY ")?(#" QUERY ")?"
#define URI SCHEME AFTER_SCHEME
#define URI_REFERENCE "(" SCHEME "|(?![^/?#]*:))" AFTER_SCHEME
/* clang-format on */

static const struct {
    const char *name;
    const char *pattern;
} formats[] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "[Tt]" TIME},
    {"duration", DURATION},
    {"email", EMAIL},
    {"hostname", HOSTNAME},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"uuid", UUID},
    {"uri", URI},
    {"uri-reference", URI_REFERENCE},
};

const TextRule *format_rule(Workspace *workspace, Text name)
{
    for (size_t index = 0; index < COUNT_OF(formats); index++) {
        if (text_equals(name, text_of(formats[index].name))) {
            return pattern_constant(workspace, text_of(formats[index].pattern));
        }
    }
    return NULL;
}
