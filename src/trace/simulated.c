/* A device whose addresses have no memory behind them. It hands them out from a list of ranges
 * in address order; a pool holds few regions, so searching the list is cheap. */
#include <wspool/trace.h>

#include "platform/thread.h"

#include <stdlib.h>
#include <string.h>

#define SIMULATED_FIRST_ADDRESS ((uintptr_t)1 << 24)
#define SIMULATED_LAST_ADDRESS (UINTPTR_MAX / 2)
#define SIMULATED_GAP 4096 /* between ranges, as a driver promises no adjacency */

typedef struct {
    uintptr_t start, end;
} simulated_range;

typedef struct {
    wspi_mutex mutex;
    simulated_range *ranges;
    size_t count, capacity;
} simulated_device;

/* Where the request fits just below range `index`, or 0. */
static uintptr_t simulated_fit(const simulated_device *device, size_t index, size_t bytes,
                               size_t alignment) {
    uintptr_t low = index ? device->ranges[index - 1].end : SIMULATED_FIRST_ADDRESS;
    uintptr_t high = index < device->count ? device->ranges[index].start : SIMULATED_LAST_ADDRESS;
    uintptr_t start = wspi_round_up(low, alignment);
    return start <= high && high - start >= bytes ? start : 0;
}

static void *simulated_alloc(void *context, size_t bytes, size_t alignment) {
    simulated_device *device = context;
    if (bytes > SIMULATED_LAST_ADDRESS || alignment > SIMULATED_LAST_ADDRESS)
        return NULL;
    bytes += SIMULATED_GAP;
    uintptr_t start = 0;
    wspi_mutex_lock(&device->mutex);
    size_t index = device->count + 1;
    if (wspi_grow(&device->ranges, &device->capacity, index, sizeof *device->ranges))
        while (!start && index)
            start = simulated_fit(device, --index, bytes, wspi_max(alignment, 256));
    if (start) {
        simulated_range *range = &device->ranges[index];
        memmove(range + 1, range, (device->count++ - index) * sizeof *range);
        *range = (simulated_range){start, start + bytes};
    }
    wspi_mutex_unlock(&device->mutex);
    return (void *)start;
}

static void simulated_free(void *context, void *ptr, size_t bytes) {
    (void)bytes;
    simulated_device *device = context;
    wspi_mutex_lock(&device->mutex);
    for (size_t index = device->count; index--;) {
        simulated_range *range = &device->ranges[index];
        if (range->start == (uintptr_t)ptr) {
            memmove(range, range + 1, (--device->count - index) * sizeof *range);
            break;
        }
    }
    wspi_mutex_unlock(&device->mutex);
}

static void simulated_close(void *context) {
    simulated_device *device = context;
    wspi_mutex_destroy(&device->mutex);
    free(device->ranges);
    free(device);
}

wsp_status wsp_device_open_simulated(wsp_device **out) {
    simulated_device *device = wspi_calloc(1, sizeof *device);
    if (!device)
        return WSP_E_OUT_OF_MEMORY;
    wspi_mutex_init(&device->mutex);
    wsp_device_ops ops = {.struct_size = sizeof ops,
                          .context = device,
                          .alloc = simulated_alloc,
                          .free = simulated_free,
                          .name = "simulated",
                          .close = simulated_close};
    wsp_status status = wsp_device_custom(&ops, out);
    if (status)
        simulated_close(device);
    return status;
}
