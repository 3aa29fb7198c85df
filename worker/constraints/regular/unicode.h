/* Lists the characters of Unicode's general categories, for \p{...}, from utf8proc's data. */
#pragma once

#include "worker/constraints/regular/values.h"

/* A set of categories, with a bit for each. */
typedef uint32_t Categories;

/* Returns the categories of a name such as "Lu", "L" or "Letter", or zero for an unknown name. */
Categories unicode_categories_named(Text name);

/* Overwrites `set` with these categories' characters, as an inversion list (syntax/code_set.h). */
void unicode_list_categories(Workspace *workspace, Categories categories, ValueList *set);

/* Takes the first character off a text, which is valid UTF-8 and not empty. */
uint32_t unicode_take(Text *text);
