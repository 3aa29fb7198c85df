#include "kernels/cpu/instruction_sets.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

static bool always(void)
{
    return true;
}

#if defined(__x86_64__)
static bool has_avx2(void)
{
    unsigned registers[4] = {0};

    /* Not every compiler's builtin knows F16C. */
    __get_cpuid(1, &registers[0], &registers[1], &registers[2], &registers[3]);
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           (registers[2] & bit_F16C) != 0;
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512_vnni(void)
{
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}

static bool has_avx_vnni(void)
{
    unsigned registers[4] = {0};

    __get_cpuid_count(7, 1, &registers[0], &registers[1], &registers[2], &registers[3]);
    return has_avx2() && (registers[0] & bit_AVXVNNI) != 0;
}
#elif defined(__aarch64__)
static bool has_dot_products(void)
{
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}
#endif

static const InstructionSet best_first[] = {
#if defined(__x86_64__)
    {"avx512", &routines_avx512, integer_product_avx512vnni, has_avx512_vnni, 8},
    {"avx512", &routines_avx512, integer_product_avx2, has_avx512, 6},
    {"avxvnni", &routines_avx2, integer_product_avxvnni, has_avx_vnni, 4},
    {"avx2", &routines_avx2, integer_product_avx2, has_avx2, 4},
#elif defined(__aarch64__)
    {"neondot", &routines_neon, integer_product_neondot, has_dot_products, 3},
    {"neon", &routines_neon, integer_product_neon, always, 3},
#endif
    {"portable", &routines_portable, integer_product_portable, always, 1.5F},
};

const InstructionSet *instruction_set_find(const char *name)
{
    for (const InstructionSet *set = best_first; set < best_first + COUNT_OF(best_first); set++) {
        if ((name == NULL || strcmp(name, set->name) == 0) && set->is_usable()) {
            return set;
        }
    }
    return NULL;
}
