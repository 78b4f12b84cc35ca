#ifndef HOST_POOL_H
#define HOST_POOL_H

#include "check.h"

/* A pool of real memory that holds the only reference to its device. */
static inline wsp_pool *open_host_pool(uint32_t flags) {
    wsp_device *device = NULL;
    wsp_pool *pool = NULL;
    wsp_pool_options options = {.struct_size = sizeof options, .flags = flags};
    CHECK_OK(wsp_device_open("host", &device));
    CHECK_OK(wsp_pool_create(device, &options, &pool));
    wsp_device_close(device);
    return pool;
}

#endif
