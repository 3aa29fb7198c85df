/* Checks the rows of a step before they change anything. */
#pragma once

#include "worker/engine/step.h"

/* Returns the sequence that a row names, or an empty one if its owner has none with that id. */
const Sequence *step_sequence_of(const Step *step, const StepRow *row);

/* Checks a row against the model and against its sequence, and finds the adapter that it names. */
Status step_check_row(const Engine *engine, const Step *step, const StepRow *row,
                      AdapterVersion **adapter);
