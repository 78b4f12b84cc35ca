/* Simulations of other pools' policies. They count bytes and manage no memory.
 * `wspool report` and the benchmarks both use them. A call takes logarithmic time. */
#ifndef WSPOOL_POLICY_H
#define WSPOOL_POLICY_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    POLICY_SORTED_LIST,
    POLICY_BY_SIZE,
    POLICY_PYTORCH_CUDA,
    POLICY_BEST_FIT,
    POLICY_COUNT
} policy_kind;

typedef struct policy policy;

typedef struct {
    uint64_t held_bytes; /* no policy gives memory back, so this is also the peak */
    uint64_t device_calls;
} policy_usage;

const char *policy_name(policy_kind kind);

/* The policy's rules, in a sentence. */
const char *policy_summary(policy_kind kind);

/* NULL when out of memory. */
policy *policy_create(policy_kind kind);
void policy_destroy(policy *pool);

/* A handle for policy_free. It is 0 when out of memory, or if 2^62 bytes would be held. */
uint32_t policy_alloc(policy *pool, uint64_t bytes);
void policy_free(policy *pool, uint32_t handle);

/* Hints that a live block will soon be freed: first without its neighbours, later with them. */
void policy_prefetch(const policy *pool, uint32_t handle, bool neighbours);

/* Where a live block starts, in a range that starts at 0. Meaningful for POLICY_BEST_FIT. */
uint64_t policy_address(const policy *pool, uint32_t handle);

policy_usage policy_used(const policy *pool);

#endif
