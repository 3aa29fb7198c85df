/* Limits that the loader enforces and the kernels rely on. */
#pragma once

enum {
    MAX_LORA_RANK = 256,
    MAX_HEAD_SIZE = 512,
    MAX_LABELS = 4096,       /* The most outputs that a score head may have. */
    MAX_PAGE_TABLES = 12,    /* The main table, and those of the sliding layers. */
    MAX_ROW_CHECKPOINTS = 3, /* The checkpoints of its state that a row may save in one pass. */
};
