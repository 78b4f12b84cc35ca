/* Bookkeeping memory, and structs that carry their own size. */
#include "base/base.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static atomic_size_t failure_countdown;

size_t wspi_fail_allocation(size_t nth) {
    return atomic_exchange(&failure_countdown, nth);
}

static bool may_allocate(size_t count, size_t size, size_t *bytes) {
    if (atomic_load_explicit(&failure_countdown, memory_order_relaxed) &&
        atomic_fetch_sub(&failure_countdown, 1) == 1)
        return false;
    return wspi_mul(count, size, bytes) && *bytes <= PTRDIFF_MAX;
}

static void *checked_memory(void *memory, size_t count, size_t size) {
    if (!memory)
        wsp_set_error(WSP_E_OUT_OF_MEMORY, "out of host memory for %zu records of %zu bytes", count,
                      size);
    return memory;
}

void *wspi_calloc(size_t count, size_t size) {
    size_t bytes = 0;
    bool allowed = may_allocate(count, size, &bytes);
    return checked_memory(allowed ? calloc(1, bytes ? bytes : 1) : NULL, count, size);
}

void *wspi_realloc(void *old, size_t count, size_t size) {
    size_t bytes = 0;
    bool allowed = may_allocate(count, size, &bytes);
    return checked_memory(allowed ? realloc(old, bytes ? bytes : 1) : NULL, count, size);
}

char *wspi_strdup(const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = wspi_realloc(NULL, bytes, 1);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

bool wspi_grow(void *items, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity)
        return true;
    size_t count = wspi_max(wspi_max(needed, 8), *capacity * 2);
    void *array;
    memcpy(&array, items, sizeof array);
    array = wspi_realloc(array, count, size);
    if (!array)
        return false;
    memcpy(items, &array, sizeof array);
    *capacity = count;
    return true;
}

static wsp_status read_struct_size(const void *theirs, const char *type, size_t *size) {
    memcpy(size, theirs, sizeof *size);
    if (*size < sizeof(size_t) || *size > 4096)
        return WSPI_FAIL(WSP_E_INVALID, "%s.struct_size is %zu: set it to sizeof(%s)", type, *size,
                         type);
    return WSP_OK;
}

wsp_status wspi_struct_in(void *ours, size_t our_size, const void *theirs, const char *type) {
    memset(ours, 0, our_size);
    if (!theirs)
        return WSP_OK;
    size_t size;
    if (read_struct_size(theirs, type, &size))
        return WSP_E_INVALID;
    for (size_t i = our_size; i < size; i++)
        if (((const unsigned char *)theirs)[i])
            return WSPI_FAIL(WSP_E_UNSUPPORTED, "%s sets a member that wspool %s does not have",
                             type, wsp_version());
    memcpy(ours, theirs, wspi_min(size, our_size));
    return WSP_OK;
}

wsp_status wspi_struct_out(void *theirs, const void *ours, size_t our_size, const char *type) {
    if (!theirs)
        return WSPI_FAIL(WSP_E_INVALID, "the %s to fill is NULL", type);
    size_t size;
    if (read_struct_size(theirs, type, &size))
        return WSP_E_INVALID;
    memset(theirs, 0, size);
    memcpy(theirs, ours, wspi_min(size, our_size));
    memcpy(theirs, &size, sizeof size);
    return WSP_OK;
}
