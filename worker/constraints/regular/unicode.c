#include "worker/constraints/regular/unicode.h"

#include <pthread.h>
#include <utf8proc.h>

#include "worker/constraints/regular/automaton.h"

#define ONE(name) (1U << UTF8PROC_CATEGORY_##name)
#define SPAN(first, last) (2 * ONE(last) - ONE(first))

enum {
    MAX_RUNS = 8192 /* Unicode 15 has about 3,300 runs of code points of one category. */
};

static const struct {
    const char *abbreviation;
    const char *name;
    Categories categories;
} names[] = {
    {"L", "Letter", SPAN(LU, LO)},
    {"LC", "Cased_Letter", SPAN(LU, LT)},
    {"Lu", "Uppercase_Letter", ONE(LU)},
    {"Ll", "Lowercase_Letter", ONE(LL)},
    {"Lt", "Titlecase_Letter", ONE(LT)},
    {"Lm", "Modifier_Letter", ONE(LM)},
    {"Lo", "Other_Letter", ONE(LO)},
    {"M", "Mark", SPAN(MN, ME)},
    {"Mn", "Nonspacing_Mark", ONE(MN)},
    {"Mc", "Spacing_Mark", ONE(MC)},
    {"Me", "Enclosing_Mark", ONE(ME)},
    {"N", "Number", SPAN(ND, NO)},
    {"Nd", "Decimal_Number", ONE(ND)},
    {"Nd", "digit", ONE(ND)},
    {"Nl", "Letter_Number", ONE(NL)},
    {"No", "Other_Number", ONE(NO)},
    {"P", "Punctuation", SPAN(PC, PO)},
    {"Pc", "Connector_Punctuation", ONE(PC)},
    {"Pd", "Dash_Punctuation", ONE(PD)},
    {"Ps", "Open_Punctuation", ONE(PS)},
    {"Pe", "Close_Punctuation", ONE(PE)},
    {"Pi", "Initial_Punctuation", ONE(PI)},
    {"Pf", "Final_Punctuation", ONE(PF)},
    {"Po", "Other_Punctuation", ONE(PO)},
    {"S", "Symbol", SPAN(SM, SO)},
    {"Sm", "Math_Symbol", ONE(SM)},
    {"Sc", "Currency_Symbol", ONE(SC)},
    {"Sk", "Modifier_Symbol", ONE(SK)},
    {"So", "Other_Symbol", ONE(SO)},
    {"Z", "Separator", SPAN(ZS, ZP)},
    {"Zs", "Space_Separator", ONE(ZS)},
    {"Zl", "Line_Separator", ONE(ZL)},
    {"Zp", "Paragraph_Separator", ONE(ZP)},
    {"C", "Other", SPAN(CC, CO) | ONE(CN)},
    {"Cc", "Control", ONE(CC)},
    {"Cf", "Format", ONE(CF)},
    {"Cs", "Surrogate", ONE(CS)},
    {"Co", "Private_Use", ONE(CO)},
    {"Cn", "Unassigned", ONE(CN)},
};

/* Each run is a stretch of code points of one category. They are found once for the process. */
static struct {
    uint32_t first;
    Categories category;
} runs[MAX_RUNS];
static size_t run_count;

static void find_runs(void)
{
    for (uint32_t code_point = 0; code_point <= LAST_CODE_POINT && run_count < MAX_RUNS;
         code_point++) {
        Categories category = 1U << utf8proc_category((int32_t)code_point);

        if (run_count == 0 || runs[run_count - 1].category != category) {
            runs[run_count].first = code_point;
            runs[run_count++].category = category;
        }
    }
}

Categories unicode_categories_named(Text name)
{
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        if (text_equals(name, text_of(names[index].abbreviation)) ||
            text_equals(name, text_of(names[index].name))) {
            return names[index].categories;
        }
    }
    return 0;
}

void unicode_list_categories(Workspace *workspace, Categories categories, ValueList *set)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_runs);
    if (run_count == MAX_RUNS) {
        workspace_fail(workspace, STATUS_INTERNAL, "Unicode has outgrown the table of categories");
    }

    workspace_spend(workspace, run_count / 8);
    set->count = 0;
    for (size_t index = 0; index < run_count; index++) {
        if (((runs[index].category & categories) != 0) != set->count % 2) {
            LIST_PUSH(workspace, *set, runs[index].first);
        }
    }
}

uint32_t unicode_take(Text *text)
{
    int32_t code_point = 0;
    utf8proc_ssize_t size =
        utf8proc_iterate((const uint8_t *)text->data, (utf8proc_ssize_t)text->size, &code_point);

    *text = text_after(*text, size > 0 ? (size_t)size : 1);
    return (uint32_t)code_point;
}
