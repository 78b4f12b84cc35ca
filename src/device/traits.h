/* What the scratch, stack and tensor interfaces need to know about a device's memory. */
#ifndef WSPI_TRAITS_H
#define WSPI_TRAITS_H

#include "base/dtype.h"
#include "base/sanitize.h"
#include "device/device.h"

static inline int32_t wspi_device_dlpack_type(const wsp_device *device) {
    if (device->ops.dlpack_type)
        return device->ops.dlpack_type;
    return wspi_device_is_host_memory(device) ? WSPI_DLPACK_CPU : WSPI_DLPACK_OTHER;
}

/* Whether to tell a sanitizer about parts of a buffer. Not with streams: queued work may rightly
 * touch bytes that the caller has already given up. */
static inline bool wspi_device_is_sanitized(const wsp_device *device) {
    return wspi_device_is_host_memory(device) && !wspi_device_has_streams(device) &&
           wspi_sanitizer_active();
}

#endif
