/*
 * What Jinja decides about names before a template runs.
 *
 * Filters and tests are looked up. One that does not exist is an error at once, unless it is under
 * an `if`.
 *
 * Each scope gets its hidden names: those that it sets, outside any `if`, before it reads them, and
 * that no scope around it mentions. They are undefined from the scope's start. So this prints
 * nothing, even if the template is given an `x`:
 *
 *     {% for _ in [1] %}{{ x }}{% endfor %}{% set x = 1 %}
 */
#pragma once

#include "worker/text/jinja/syntax.h"

void resolve_names(Jinja *jinja, Node *root);
