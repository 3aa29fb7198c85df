/*
 * Divides a model's layers among page tables, whose pages all have one size.
 *
 * The main table keeps every page, and has all layers of full attention. The sliding layers fill up
 * its pages, and then those of further tables, which keep only a window: see scheduler/window.h. A
 * smaller page holds long contexts in less memory. It is the smallest that adds no more than an
 * eighth of padding, which is what a short context pays:
 *
 *                  full   sliding   layers in a page   tables   padding
 *   Gemma 3 1B        4        22                  4        7        8%
 *   Gemma 3 27B      10        52                 11        6        6%
 *   gpt-oss 20B      12        12                 12        2         0
 *   Llama 3 8B       32         0                 32        1         0
 */
#pragma once

#include "kernels/backend.h"
#include "loader/model/model_table.h"
#include "scheduler/pages.h"

/*
 * Sets the pool's `page_size`, and an entry of `layers` for each of the table's caches. The pool
 * must have its type. A window that is no shorter than `context` counts as full attention.
 */
CacheShape kv_layout(const Backend *backend, const ModelTable *table, size_t context, KvPool *pool,
                     KvLayer *layers);

/* Then, for a model with recurrent layers, this makes the pages hold their states too. */
void kv_layout_add_states(const Backend *backend, const DeltaNet *net, KvPool *pool,
                          CacheShape *shape);
