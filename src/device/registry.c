/* From a device's name to its back end. */
#include "device/device.h"
#include "platform/platform.h"

#include <string.h>

wsp_status wsp_device_open(const char *name, wsp_device **out) {
    if (!name || !out)
        return WSPI_NULL_ARGUMENT(out ? "name" : "out");
    *out = NULL;
    if (strcmp(name, "host") == 0)
        return wspi_host_open(wspi_env_flag("WSPOOL_HUGE_PAGES", true), out);
    if (strcmp(name, "host-small-pages") == 0)
        return wspi_host_open(false, out);
    return WSPI_FAIL(WSP_E_INVALID, "unknown device \"%s\"", name);
}
