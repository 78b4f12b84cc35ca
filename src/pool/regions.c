/* Taking memory from the device and giving it back.
 *
 * A region is either one allocation of the device, or a reservation whose pages are mapped as
 * they are needed. Small blocks always use the first sort, and large ones the second if the
 * device has it.
 *
 * The pool grows against a budget: its recent peak of live bytes, plus 1/32. Past the budget it
 * first gives back idle memory that did not fit. That alone would call the device for ever, so
 * each time it has to do so without a new peak, the budget gains some slack. */
#include "pool/regions.h"

#include "base/sanitize.h"

#include <stdlib.h>

#define RESERVATION_BYTES (sizeof(void *) >= 8 ? (uint64_t)16 << 30 : 64 * WSPI_MIB)

/* ---- The account ---- */

static wsp_status charge(wsp_pool *pool, size_t bytes) {
    wspi_account *account = pool->account;
    size_t limit = atomic_load(&account->limit_bytes), held = atomic_load(&account->held_bytes);
    do {
        if (limit && (bytes > limit || held > limit - bytes))
            return WSPI_FAIL(WSP_E_OUT_OF_MEMORY, "the limit of %s is reached",
                             wspi_size_text(limit).text);
    } while (!atomic_compare_exchange_weak(&account->held_bytes, &held, held + bytes));
    return WSP_OK;
}

static void refund(wsp_pool *pool, size_t bytes) {
    atomic_fetch_sub(&pool->account->held_bytes, bytes);
}

/* Records memory that was charged for and has now arrived. */
static void note_gain(wsp_pool *pool, wspi_kind kind, uintptr_t address, size_t bytes) {
    size_t held = atomic_load(&pool->account->held_bytes);
    size_t peak = atomic_load(&pool->account->peak_held_bytes);
    while (held > peak &&
           !atomic_compare_exchange_weak(&pool->account->peak_held_bytes, &peak, held))
        continue;
    pool->held_bytes += bytes;
    pool->kind_bytes[kind] += bytes;
    if (wspi_device_is_host_memory(pool->device) && !wspi_device_has_streams(pool->device))
        wspi_sanitizer_forbid((void *)address, bytes);
}

/* Records memory that is about to go. The refund follows once it has gone. */
static void note_loss(wsp_pool *pool, wspi_kind kind, uintptr_t address, size_t bytes) {
    pool->held_bytes -= bytes;
    pool->kind_bytes[kind] -= bytes;
    pool->device_frees++;
    if (wspi_device_is_host_memory(pool->device))
        wspi_sanitizer_allow((void *)address, bytes);
}

/* ---- Regions ---- */

static wsp_status prepare_region(wsp_pool *pool) {
    bool ready = wspi_heap_prepare(&pool->heap, 8) &&
                 wspi_grow(&pool->regions, &pool->region_capacity, pool->region_count + 1,
                           sizeof *pool->regions);
    return ready ? WSP_OK : WSP_E_OUT_OF_MEMORY;
}

static wsp_status announce_region(wsp_pool *pool, uintptr_t address, size_t bytes) {
    wspi_account *account = pool->account;
    return account->region_added ? account->region_added(account, pool, address, bytes) : WSP_OK;
}

/* A region of one free block. `extra` is room to align it, for a device that does not. */
static wsp_status add_plain_region(wsp_pool *pool, wspi_kind kind, size_t size, size_t alignment,
                                   size_t extra, uint32_t *block) {
    size_t bytes = size + extra;
    if (bytes > pool->device->ops.max_alloc_bytes)
        return WSPI_FAIL(WSP_E_OUT_OF_MEMORY, "%s gives at most %s at once", pool->device->name,
                         wspi_size_text(pool->device->ops.max_alloc_bytes).text);
    wsp_status status = prepare_region(pool);
    if (status || (status = charge(pool, bytes)))
        return status;
    uintptr_t address = 0;
    pool->device_allocs++;
    status = wspi_device_alloc(pool->device, bytes, alignment, &address);
    size_t skipped = (0 - address) & (alignment - 1);
    if (!status && (skipped > extra || (status = announce_region(pool, address, bytes)))) {
        pool->device_frees++;
        wspi_device_free(pool->device, address, bytes);
    }
    if (status || skipped > extra) {
        refund(pool, bytes);
        pool->device_misaligns |= !status;
        return status ? status : add_plain_region(pool, kind, size, alignment, alignment, block);
    }
    uint32_t edge = wspi_heap_add_region(&pool->heap, kind, address + skipped, size, false);
    pool->regions[pool->region_count++] = (wspi_region){address, bytes, edge, false};
    note_gain(pool, kind, address, bytes);
    *block = pool->heap.blocks[edge].after;
    return WSP_OK;
}

static wsp_status add_reservation(wsp_pool *pool, wspi_kind kind, size_t bytes) {
    wsp_status status = prepare_region(pool);
    if (status)
        return status;
    uintptr_t address = 0;
    pool->device_allocs++;
    if ((status = wspi_device_reserve(pool->device, bytes, &address)))
        return status;
    if ((status = announce_region(pool, address, bytes))) {
        pool->device_frees++;
        wspi_device_unreserve(pool->device, address, bytes);
        return status;
    }
    uint32_t edge = wspi_heap_add_region(&pool->heap, kind, address, bytes, true);
    pool->regions[pool->region_count++] = (wspi_region){address, bytes, edge, false};
    return WSP_OK;
}

static void unmap_pages(wsp_pool *pool, wspi_kind kind, uintptr_t address, size_t bytes) {
    note_loss(pool, kind, address, bytes);
    wspi_device_unmap(pool->device, address, bytes);
    refund(pool, bytes);
}

/* Gives a region to the device, and leaves the heap's records of it to the caller. */
static void return_region(wsp_pool *pool, const wspi_region *region) {
    const wspi_block *edge = &pool->heap.blocks[region->edge];
    if (pool->account->region_removed)
        pool->account->region_removed(pool->account, pool, region->address);
    if (edge->paged) {
        pool->device_frees++;
        wspi_device_unreserve(pool->device, region->address, region->bytes);
        return;
    }
    note_loss(pool, edge->kind, region->address, region->bytes);
    wspi_device_free(pool->device, region->address, region->bytes);
    refund(pool, region->bytes);
    if (region->reserved && !(pool->reserved_bytes -= region->bytes))
        pool->small_bytes = WSPI_SMALL_BYTES;
}

void wspi_release_all(wsp_pool *pool) {
    const wspi_block *blocks = pool->heap.blocks;
    for (size_t i = 0; i < pool->region_count; i++) {
        const wspi_block *edge = &blocks[pool->regions[i].edge], *block = edge;
        for (size_t run = 0; edge->paged;) {
            uintptr_t end = block->address + block->size;
            block = &blocks[block->after];
            if (block != edge && block->state != WSPI_HOLE) {
                run += block->size;
                continue;
            }
            if (run)
                unmap_pages(pool, edge->kind, end - run, run);
            run = 0;
            if (block == edge)
                break;
        }
        return_region(pool, &pool->regions[i]);
    }
    pool->region_count = 0;
}

/* ---- Giving back ---- */

typedef struct {
    size_t keep_bytes;
    unsigned which;
    wspi_wait wait;
    uintptr_t spared_start, spared_end; /* pages that are about to be used */
    size_t wanted_size;
    bool outgrown; /* a region a little smaller than wanted_size went */
} release_job;

/* Waits once, just before the first memory goes. */
static wsp_status release_wait(wsp_pool *pool, release_job *job) {
    if (job->wait == WSPI_WAIT_NONE)
        return WSP_OK;
    job->wait = WSPI_WAIT_NONE;
    return wspi_device_wait_stream(pool->device, pool->options.stream);
}

/* Pages are mapped and unmapped in units that grow with the pool, up to a huge page. A growing
 * cache gets there early: it keeps touching new pages, and a huge one is a single fault. */
static size_t paging_unit(const wsp_pool *pool, wspi_kind kind, size_t share) {
    bool huge = kind == WSPI_LASTING && wspi_recent_peak(pool) >= 16 * WSPI_MIB;
    share = huge ? 2 * WSPI_MIB : wspi_min(share | 1, 2 * WSPI_MIB);
    return wspi_max(pool->device->ops.page_bytes, (size_t)1 << wspi_log2(share));
}

static wsp_status release_block_pages(wsp_pool *pool, release_job *job, uint32_t index,
                                      size_t unit) {
    if (!wspi_heap_prepare(&pool->heap, 8))
        return WSP_E_OUT_OF_MEMORY;
    const wspi_block *block = &pool->heap.blocks[index];
    uintptr_t start = block->address, end = start + block->size;
    if (!block->paged)
        return WSP_OK;
    /* Beside a hole or an edge, the boundary is already on a page. */
    uint8_t before = pool->heap.blocks[block->before].state;
    uint8_t after = pool->heap.blocks[block->after].state;
    if (before != WSPI_HOLE && before != WSPI_EDGE)
        start = wspi_round_up(start, unit);
    if (after != WSPI_HOLE && after != WSPI_EDGE)
        end = wspi_round_down(end, unit);
    if (start < job->spared_end && end > job->spared_start)
        start = wspi_round_up(job->spared_end, unit);
    size_t excess = pool->held_bytes - job->keep_bytes;
    if (end > start && end - start > excess)
        start = wspi_max(start, wspi_round_down(end - excess, unit));
    if (end <= start)
        return WSP_OK;
    wsp_status status = release_wait(pool, job);
    if (status)
        return status;
    unmap_pages(pool, block->kind, start, end - start);
    wspi_heap_mark(&pool->heap, index, start, end - start, WSPI_HOLE);
    return WSP_OK;
}

static wsp_status release_pages(wsp_pool *pool, release_job *job, wspi_kind kind) {
    size_t page = pool->device->ops.page_bytes;
    size_t unit =
        job->which & WSPI_THOROUGHLY ? page : paging_unit(pool, kind, pool->held_bytes / 256);
    uint32_t largest = wspi_heap_largest(&pool->heap, kind);
    if (!page || !largest)
        return WSP_OK;
    for (unsigned bin = pool->heap.blocks[largest].bin; bin >= wspi_bin_of(page) && bin; bin--) {
        for (uint32_t index = pool->heap.bins[kind].heads[bin], next; index; index = next) {
            if (pool->held_bytes <= job->keep_bytes)
                return WSP_OK;
            next = pool->heap.blocks[index].next;
            wsp_status status = release_block_pages(pool, job, index, unit);
            if (status)
                return status;
        }
    }
    return WSP_OK;
}

static bool may_release_region(const wsp_pool *pool, const release_job *job,
                               const wspi_region *region) {
    const wspi_block *edge = &pool->heap.blocks[region->edge];
    uint8_t state = pool->heap.blocks[edge->after].state;
    if (edge->before != edge->after || !(job->which >> edge->kind & 1))
        return false;
    if (edge->paged)
        return state == WSPI_HOLE && job->which & WSPI_THOROUGHLY;
    return state == WSPI_FREE && pool->held_bytes > job->keep_bytes &&
           (!region->reserved || job->which & WSPI_THOROUGHLY);
}

static wsp_status release_regions(wsp_pool *pool, release_job *job) {
    wsp_status status = WSP_OK;
    size_t kept = 0;
    for (size_t i = 0; i < pool->region_count; i++) {
        wspi_region region = pool->regions[i];
        if (status || !may_release_region(pool, job, &region) ||
            (status = release_wait(pool, job))) {
            pool->regions[kept++] = region;
            continue;
        }
        job->outgrown |= job->wanted_size - region.bytes < job->wanted_size / 16;
        return_region(pool, &region);
        wspi_heap_remove_region(&pool->heap, region.edge);
    }
    pool->region_count = kept;
    return status;
}

static wsp_status release(wsp_pool *pool, release_job *job) {
    if (pool->keeps_memory)
        return WSP_OK;
    wspi_heap_clear_shelves(&pool->heap);
    wsp_status status = WSP_OK;
    for (wspi_kind kind = WSPI_LARGE; kind < WSPI_KINDS && !status; kind++)
        if (job->which >> kind & 1)
            status = release_pages(pool, job, kind);
    return status ? status : release_regions(pool, job);
}

wsp_status wspi_release_idle(wsp_pool *pool, size_t keep_bytes, unsigned which, wspi_wait wait) {
    release_job job = {.keep_bytes = keep_bytes, .which = which, .wait = wait};
    return release(pool, &job);
}

wsp_status wspi_release_around(wsp_pool *pool, uintptr_t start, uintptr_t end) {
    release_job job = {.spared_start = start, .spared_end = end};
    wsp_status status = WSP_OK;
    for (wspi_kind kind = WSPI_LARGE; kind < WSPI_KINDS && !status; kind++)
        status = release_pages(pool, &job, kind);
    return status;
}

/* ---- Growing ---- */

wsp_status wspi_fill_holes(wsp_pool *pool, uint32_t *block, uintptr_t address, size_t size) {
    wspi_heap *heap = &pool->heap;
    size_t page = pool->device->ops.page_bytes;
    uintptr_t end = address + size;
    for (uint32_t index = *block;; index = heap->blocks[index].after) {
        if (heap->blocks[index].state == WSPI_HOLE) {
            if (!wspi_heap_prepare(heap, 8))
                return WSP_E_OUT_OF_MEMORY;
            wspi_block hole = heap->blocks[index];
            uintptr_t start = wspi_max(hole.address, wspi_round_down(address, page));
            size_t bytes = wspi_min(hole.address + hole.size, wspi_round_up(end, page)) - start;
            wsp_status status = charge(pool, bytes);
            if (status)
                return status;
            pool->device_allocs++;
            if ((status = wspi_device_map(pool->device, start, bytes))) {
                refund(pool, bytes);
                return status;
            }
            note_gain(pool, hole.kind, start, bytes);
            index = wspi_heap_mark(heap, index, start, bytes, WSPI_FREE);
        }
        if (heap->blocks[index].address <= address)
            *block = index;
        if (heap->blocks[index].address + heap->blocks[index].size >= end)
            return WSP_OK;
    }
}

/* Neighbouring free blocks and holes that could become one free block. */
typedef struct {
    uint32_t first; /* 0: there is none */
    uintptr_t address;
    size_t hole_bytes; /* within the size asked for */
    uintptr_t end;     /* of the block in which that size ends */
    bool at_tail;
} block_run;

static block_run cheapest_run(const wspi_heap *heap, wspi_kind kind, size_t size) {
    const wspi_block *blocks = heap->blocks;
    block_run best = {.hole_bytes = SIZE_MAX, .at_tail = true};
    for (uint32_t hole = heap->bins[kind].holes; hole; hole = blocks[hole].next) {
        uint32_t first =
            blocks[blocks[hole].before].state == WSPI_FREE ? blocks[hole].before : hole;
        block_run run = {.first = first, .address = blocks[first].address};
        size_t missing = size;
        uint32_t last = first;
        for (uint32_t index = first;
             missing && (blocks[index].state == WSPI_FREE || blocks[index].state == WSPI_HOLE);
             index = blocks[index].after) {
            const wspi_block *block = &blocks[last = index];
            size_t part = wspi_min(missing, block->size);
            run.hole_bytes += block->state == WSPI_HOLE ? part : 0;
            run.end = block->address + block->size;
            missing -= part;
        }
        /* Holes between blocks come first, or the pool would creep along its reservation. */
        run.at_tail = !missing && blocks[blocks[last].after].state == WSPI_EDGE;
        if (!missing &&
            (run.at_tail != best.at_tail ? best.at_tail : run.hole_bytes < best.hole_bytes))
            best = run;
    }
    return best;
}

static bool uses_pages(const wsp_pool *pool, wspi_kind kind) {
    return pool->device->ops.page_bytes && kind != WSPI_SMALL;
}

size_t wspi_growth_bytes(wsp_pool *pool, wspi_kind kind, size_t size) {
    return wspi_min(size, cheapest_run(&pool->heap, kind, size).hole_bytes);
}

static wsp_status grow_in_place(wsp_pool *pool, wspi_kind kind, size_t size, bool exact,
                                uint32_t *block) {
    size_t unit = exact ? pool->device->ops.page_bytes
                        : paging_unit(pool, kind, pool->held_bytes / 64 + size / 64);
    block_run run = cheapest_run(&pool->heap, kind, size);
    if (!run.first) {
        size_t least = wspi_round_up(size, unit);
        size_t roomy = wspi_max(RESERVATION_BYTES, 2 * wspi_round_up(pool->held_bytes, unit));
        wsp_status status = add_reservation(pool, kind, roomy + least);
        if (status == WSP_E_OUT_OF_MEMORY)
            status = add_reservation(pool, kind, least);
        if (status)
            return status;
        run = cheapest_run(&pool->heap, kind, size);
    }
    *block = run.first;
    uintptr_t end = wspi_min(wspi_round_up(run.address + size, unit), run.end);
    return wspi_fill_holes(pool, block, run.address, end - run.address);
}

size_t wspi_budget(const wsp_pool *pool, size_t size) {
    size_t peak = wspi_max(wspi_recent_peak(pool), pool->live_bytes + size);
    return peak + peak / 32 + pool->slack_bytes;
}

/* Gives back what is over the budget, and returns the size for a new plain region. */
static size_t make_room(wsp_pool *pool, wspi_kind kind, size_t size) {
    block_run run = cheapest_run(&pool->heap, kind, size);
    size_t growth = wspi_min(size, run.hole_bytes), budget = wspi_budget(pool, size);
    size_t peak = wspi_recent_peak(pool), held = pool->held_bytes;
    /* A growing cache leaves holes that it soon fills again. Unmapping them only costs faults. */
    if (kind == WSPI_LASTING && uses_pages(pool, kind))
        budget += pool->kind_bytes[kind] / 4;
    release_job job = {.keep_bytes = budget - growth,
                       .which = WSPI_ALL_KINDS & ~(1u << WSPI_SMALL),
                       .spared_start = run.address,
                       .spared_end = run.first ? run.address + size : 0,
                       .wanted_size = size};
    if (kind != WSPI_SMALL && pool->kind_bytes[WSPI_SMALL] > budget / 32)
        job.which = WSPI_ALL_KINDS;
    /* If the stream cannot be waited for, the pool simply grows past its budget. */
    if (held > job.keep_bytes)
        release(pool, &job);
    size_t released = held - pool->held_bytes;
    if (kind == WSPI_SMALL) {
        size_t small = pool->kind_bytes[kind];
        return wspi_max(32 * WSPI_KIB, wspi_min(small / 2, wspi_max(WSPI_MIB, small / 16)));
    }
    /* Many buffers must not mean many regions. */
    size_t least = wspi_min(pool->held_bytes / 128, size > SIZE_MAX / 32 ? size : 32 * size);
    if (kind == WSPI_LASTING)
        return least / size * size;
    pool->splits_blocks |= !pool->patience;
    if (pool->patience && (released || !pool->splits_blocks)) {
        /* Pages can be rearranged at any time, so there is less to be gained by waiting. */
        pool->patience -= (unsigned)wspi_min(pool->patience, uses_pages(pool, kind) ? 32 : 1);
        least = pool->splits_blocks ? least : size;
    } else if (released && pool->live_bytes + size <= peak) {
        pool->slack_bytes = wspi_min(peak, pool->slack_bytes + growth / 16 + peak / 1024);
        /* One region in place of those that went can serve whatever they did. */
        if (budget > pool->held_bytes && size <= SIZE_MAX / 32)
            return wspi_min(wspi_min(released, budget - pool->held_bytes), 32 * size);
    }
    return job.outgrown ? size + size / 16 : least;
}

static wsp_status grow_plainly(wsp_pool *pool, wspi_kind kind, size_t size, size_t alignment,
                               uint32_t *block) {
    /* Trying without the extra could mean giving a region back. */
    bool extra = pool->device_misaligns || (pool->keeps_memory && alignment > pool->granule_bytes);
    return add_plain_region(pool, kind, size, alignment, extra ? alignment : 0, block);
}

wsp_status wspi_grow_pool(wsp_pool *pool, wspi_kind kind, size_t size, size_t alignment, bool exact,
                          uint32_t *block) {
    size_t granule = pool->granule_bytes;
    size_t padded = uses_pages(pool, kind) ? size + alignment - granule : size;
    size_t wanted = exact ? size : make_room(pool, kind, padded);
    if (uses_pages(pool, kind)) {
        wsp_status status = grow_in_place(pool, kind, padded, exact, block);
        if (status != WSP_E_OUT_OF_MEMORY || !exact)
            return status;
    }
    wanted = wspi_round_down(wspi_min(wanted, pool->device->ops.max_alloc_bytes), granule);
    return grow_plainly(pool, kind, wspi_max(size, wanted), alignment, block);
}

wsp_status wspi_reserve_region(wsp_pool *pool, size_t size) {
    uint32_t block;
    wsp_status status = grow_plainly(pool, WSPI_LARGE, size, pool->granule_bytes, &block);
    if (status)
        return status;
    wspi_region *region = &pool->regions[pool->region_count - 1];
    region->reserved = true;
    pool->reserved_bytes += region->bytes;
    pool->small_bytes = 0;
    return WSP_OK;
}
