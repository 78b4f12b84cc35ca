#ifndef HOST_POOL_H
#define HOST_POOL_H

#include "pools.h"

/* A pool of real memory that holds the only reference to its device. */
static inline wsp_pool *open_host_pool(uint32_t flags) {
    wsp_device *device = NULL;
    wsp_pool_options options = {.struct_size = sizeof options, .flags = flags};
    CHECK_OK(wsp_device_open("host", &device));
    return pool_owning(device, &options);
}

#endif
