/* A stable sort of numbered keys, several times faster than qsort at the planner's sizes. */
#ifndef WSPI_PLAN_SORT_H
#define WSPI_PLAN_SORT_H

#include "base/base.h"

typedef struct {
    uint64_t key;
    uint32_t index;
} wspi_keyed;

/* Sorts by rising key. `entries` has room for 2 * count, and the second half is scratch. */
void wspi_sort_keyed(wspi_keyed *entries, size_t count);

/* A key that sorts as the signed time does. */
static inline uint64_t wspi_time_key(int64_t time) {
    return (uint64_t)time ^ ((uint64_t)1 << 63);
}

#endif
