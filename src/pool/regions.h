/* Taking memory from the device and giving it back. */
#ifndef WSPI_REGIONS_H
#define WSPI_REGIONS_H

#include "pool/pool.h"

#define WSPI_SMALL_BYTES (64 * WSPI_KIB)

/* Which idle memory may go: a bit for each wspi_kind, and these. */
#define WSPI_ALL_KINDS ((1u << WSPI_KINDS) - 1)
#define WSPI_THOROUGHLY (1u << WSPI_KINDS) /* reserved regions too, and down to single pages */
#define WSPI_EVERYTHING (WSPI_ALL_KINDS | WSPI_THOROUGHLY)

/* Gives idle memory back until the pool holds at most `keep_bytes`, or none is left. */
wsp_status wspi_release_idle(wsp_pool *pool, size_t keep_bytes, unsigned which, wspi_wait wait);

/* Whether idle memory may go just because a plan has no use for it. Without decay, a spike's
 * memory is kept. */
static inline bool wspi_may_tidy(const wsp_pool *pool) {
    return wspi_pool_decays(pool) ||
           wspi_recent_peak(pool) / 2 < pool->planned_bytes + pool->live_bytes;
}

/* Unmaps idle pages outside [start, end). */
wsp_status wspi_release_around(wsp_pool *pool, uintptr_t start, uintptr_t end);

/* Gives everything back, live or not. */
void wspi_release_all(wsp_pool *pool);

/* What the pool may hold without giving anything back, if `size` more bytes become live. */
size_t wspi_budget(const wsp_pool *pool, size_t size);

/* The bytes that wspi_grow_pool would have to take from the device. */
size_t wspi_growth_bytes(wsp_pool *pool, wspi_kind kind, size_t size);

/* Makes a free block that has room for an aligned `size`. If `exact`, takes no more than that
 * and gives nothing back; otherwise first gives back what is over the budget. */
wsp_status wspi_grow_pool(wsp_pool *pool, wspi_kind kind, size_t size, size_t alignment, bool exact,
                          uint32_t *block);

/* Maps the holes of [address, address + size), which starts in block *block and has only
 * free blocks, holes and live blocks. *block is again the block at `address`. */
wsp_status wspi_fill_holes(wsp_pool *pool, uint32_t *block, uintptr_t address, size_t size);

wsp_status wspi_reserve_region(wsp_pool *pool, size_t size);

#endif
