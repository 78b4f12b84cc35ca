/* The host: anonymous pages, huge where a range is large enough for one. */
#include "base/sanitize.h"
#include "device/device.h"
#include "platform/platform.h"

#define HUGE_PAGE_BYTES (2 * WSPI_MIB)

/* The context is only a flag: it points here when huge pages are wanted. */
static char wants_huge_pages;

static void *host_reserve(void *context, size_t bytes) {
    return wspi_pages_reserve(bytes, HUGE_PAGE_BYTES, context != NULL);
}

static void *host_alloc(void *context, size_t bytes, size_t alignment) {
    bytes = wspi_round_up(bytes, wspi_page_bytes());
    bool huge = context && bytes >= HUGE_PAGE_BYTES;
    void *ptr = wspi_pages_reserve(bytes, wspi_max(alignment, huge ? HUGE_PAGE_BYTES : 1), huge);
    if (ptr && !wspi_pages_commit(ptr, bytes)) {
        wspi_pages_unreserve(ptr, bytes);
        return NULL;
    }
    return ptr;
}

static void host_free(void *context, void *ptr, size_t bytes) {
    (void)context;
    wspi_pages_unreserve(ptr, wspi_round_up(bytes, wspi_page_bytes()));
}

static wsp_status host_map(void *context, void *ptr, size_t bytes) {
    (void)context;
    return wspi_pages_commit(ptr, bytes) ? WSP_OK : WSP_E_OUT_OF_MEMORY;
}

static void host_unmap(void *context, void *ptr, size_t bytes) {
    (void)context;
    wspi_pages_decommit(ptr, bytes);
}

static wsp_status host_zero(void *context, void *ptr, size_t bytes, void *stream) {
    (void)context, (void)stream;
    wspi_pages_zero(ptr, bytes);
    wspi_sanitizer_allow_reading(ptr, bytes); /* Valgrind does not know that dropped pages are 0 */
    return WSP_OK;
}

wsp_status wspi_host_open(bool huge_pages, wsp_device **out) {
    wsp_device_ops ops = {
        .struct_size = sizeof ops,
        .context = huge_pages ? &wants_huge_pages : NULL,
        .alloc = host_alloc,
        .free = host_free,
        .name = "host",
        .flags = WSP_DEVICE_HOST_MEMORY,
        .dlpack_type = 1, /* kDLCPU */
        .zero = host_zero,
    };
    if (wspi_addresses_are_plentiful()) {
        ops.page_bytes = wspi_max(64 * WSPI_KIB, wspi_page_bytes());
        ops.reserve = host_reserve;
        ops.unreserve = host_free;
        ops.map = host_map;
        ops.unmap = host_unmap;
    }
    return wsp_device_custom(&ops, out);
}
