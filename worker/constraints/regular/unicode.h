/* Unicode's general categories, as utf8proc has them. */
#pragma once

#include "worker/constraints/regular/values.h"

/* A bit for each category. */
typedef uint32_t Categories;

/* Takes a name such as "Lu", "L" or "Letter". Zero means that it is unknown. */
Categories unicode_categories_named(Text name);

/* Overwrites `set` with the inversion list of these categories. */
void unicode_list_categories(Workspace *workspace, Categories categories, ValueList *set);

/* Takes the first character off a text, which is valid UTF-8 and not empty. */
uint32_t unicode_take(Text *text);
