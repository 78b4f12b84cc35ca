/* Calls on pools that a test expects to succeed. */
#ifndef POOLS_H
#define POOLS_H

#include "check.h"

#include <wspool/scratch.h>

/* Takes over the caller's reference to the device. `options` may be NULL. */
static inline wsp_pool *pool_owning(wsp_device *device, const wsp_pool_options *options) {
    wsp_pool *pool = NULL;
    CHECK_OK(wsp_pool_create(device, options, &pool));
    wsp_device_close(device);
    return pool;
}

static inline wsp_stats stats_of(wsp_pool *pool) {
    wsp_stats stats = {.struct_size = sizeof stats};
    CHECK_OK(wsp_pool_stats(pool, &stats));
    return stats;
}

static inline wsp_stats shared_stats(wsp_shared *shared) {
    wsp_stats stats = {.struct_size = sizeof stats};
    CHECK_OK(wsp_shared_stats(shared, &stats));
    return stats;
}

static inline wsp_scratch_info scratch_stats(wsp_scratch *scratch) {
    wsp_scratch_info info = {.struct_size = sizeof info};
    CHECK_OK(wsp_scratch_stats(scratch, &info));
    return info;
}

#endif
