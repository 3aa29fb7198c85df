/* The part of /metrics that shows the worker's budgets. */
#pragma once

#include <stdio.h>

#include "worker/serving/budget.h"

void budget_metrics_write(FILE *page, const Budgets *budgets);
