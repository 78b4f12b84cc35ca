/* Virtual memory on Linux. */
#include "platform/platform.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

size_t wspi_page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

bool wspi_addresses_are_plentiful(void) {
    struct rlimit limit;
    return sizeof(void *) >= 8 && getrlimit(RLIMIT_AS, &limit) == 0 &&
           limit.rlim_cur == RLIM_INFINITY;
}

void *wspi_pages_reserve(size_t bytes, size_t alignment, bool huge) {
    size_t extra = alignment > wspi_page_bytes() ? alignment : 0, total;
    if (!wspi_add(bytes, extra, &total))
        return NULL;
    /* Without MAP_NORESERVE, so that committing more than the machine has fails at once. */
    char *start = mmap(NULL, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t before = extra ? (size_t)(0 - (uintptr_t)start) & (alignment - 1) : 0;
    if (before)
        munmap(start, before);
    if (extra > before)
        munmap(start + before + bytes, extra - before);
    madvise(start + before, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return start + before;
}

void wspi_pages_unreserve(void *ptr, size_t bytes) {
    munmap(ptr, bytes);
}

bool wspi_pages_commit(void *ptr, size_t bytes) {
    return mprotect(ptr, bytes, PROT_READ | PROT_WRITE) == 0;
}

void wspi_pages_decommit(void *ptr, size_t bytes) {
    madvise(ptr, bytes, MADV_DONTNEED);
    mprotect(ptr, bytes, PROT_NONE);
}

/* A page that is not resident may be in swap, so it is dropped rather than trusted. */
static void zero_run(char *start, size_t bytes, bool resident) {
    if (resident || madvise(start, bytes, MADV_DONTNEED) != 0)
        memset(start, 0, bytes);
}

void wspi_pages_zero(void *ptr, size_t bytes) {
    /* Below this, asking the kernel costs a noticeable part of the memset. */
    if (bytes < WSPI_MIB) {
        memset(ptr, 0, bytes);
        return;
    }
    size_t page = wspi_page_bytes();
    char *at = ptr, *end = at + bytes;
    size_t head = (size_t)(0 - (uintptr_t)at) & (page - 1);
    memset(at, 0, head);
    at += head;
    unsigned char resident[4096];
    for (size_t pages; (pages = wspi_min((size_t)(end - at) / page, sizeof resident)) != 0;) {
        if (mincore(at, pages * page, resident) != 0)
            break;
        for (size_t first = 0, next = 0; first < pages; first = next) {
            while (next < pages && (resident[next] & 1) == (resident[first] & 1))
                next++;
            zero_run(at + first * page, (next - first) * page, resident[first] & 1);
        }
        at += pages * page;
    }
    memset(at, 0, (size_t)(end - at));
}
