/* Loads a vendor's library at run time, so that one binary runs with or without it. */
#include "device/backend.h"

#include "platform/platform.h"

#include <string.h>

static wsp_status vendor_usable(wspi_vendor *vendor) {
    unsigned long loader = atomic_load(&vendor->process);
    wsp_device stand_in = {.ops.flags = WSP_DEVICE_DRIVER,
                           .process = loader ? loader : wspi_process_id()};
    snprintf(stand_in.name, sizeof stand_in.name, "%s", vendor->title);
    return wspi_device_usable(&stand_in);
}

static void *open_vendor_library(const wspi_vendor *vendor) {
    void *library = NULL;
    /* A framework may bring its own copy, and a second runtime would not know its streams. */
    for (size_t i = 0; !library && vendor->files[i]; i++)
        library = wspi_library_loaded(vendor->files[i]);
    for (size_t i = 0; !library && vendor->files[i]; i++)
        library = wspi_library_open(vendor->files[i]);
    return library;
}

wsp_status wspi_vendor_load(wspi_vendor *vendor, const wspi_symbol *symbols, size_t count,
                            void *table) {
    if (vendor_usable(vendor))
        return WSP_E_DEVICE;
    void *library = open_vendor_library(vendor);
    if (!library)
        return WSPI_FAIL(WSP_E_DEVICE, "the %s driver did not load (%s)", vendor->title,
                         wsp_last_error());
    for (size_t i = 0; i < count; i++) {
        void *function = wspi_library_symbol(library, symbols[i].name);
        if (!function && !symbols[i].optional)
            return WSPI_FAIL(WSP_E_DEVICE, "the %s driver is too old: it has no %s", vendor->title,
                             symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &function, sizeof function);
    }
    atomic_store(&vendor->process, wspi_process_id());
    return WSP_OK;
}

wsp_status wspi_vendor_check_index(const wspi_vendor *vendor, int index, int count) {
    if (count <= 0)
        return WSPI_FAIL(WSP_E_DEVICE, "the %s driver found no device", vendor->title);
    if (index >= count)
        return WSPI_FAIL(WSP_E_INVALID, "the %s driver has %d device%s, so the last index is %d",
                         vendor->title, count, count == 1 ? "" : "s", count - 1);
    return WSP_OK;
}
