/*
 * The parts of the benchmark. A `report` prints its figures and judges its targets. A `time` gives
 * one figure in seconds, with the bench's tuning, for the table of ideas.
 */
#pragma once

#include "bench/gpu/bench.h"

/* decode.c */

Status report_decode(Bench *bench);
Status time_decode(Bench *bench, size_t rows, Rounds rounds, double *seconds);

/* prefill.c */

Status report_prefill(Bench *bench);
Status time_prefill(Bench *bench, size_t prompts, Rounds rounds, double *seconds);

/* sharing.c */

Status report_sharing(Bench *bench);

/* long_context.c */

Status report_long_context(Bench *bench);

/* attention.c */

Status report_attention(Bench *bench);
Status time_attention(Bench *bench, size_t rows, Rounds rounds, double *seconds);

/* sampling.c */

Status report_sampling(Bench *bench);
Status time_sampling(Bench *bench, size_t rows, Rounds rounds, double *seconds);

/* swap_ins.c */

Status report_swap_ins(Bench *bench);

/* ideas.c */

Status report_ideas(Bench *bench);

/* layer.c */

/* Tracing slows every later kernel, so nothing may be timed after this. */
Status report_layer(Bench *bench);
