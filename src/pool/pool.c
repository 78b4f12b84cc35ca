/* The public wsp_pool calls: argument checks, the short paths, and the route through the
 * stages that pool.h lists. */
#include "platform/platform.h"
#include "pool/blocks.h"
#include "pool/inspect/stage.h"
#include "pool/learn.h"
#include "pool/regions.h"

#include <stdlib.h>

#define POOL_FLAGS (WSP_POOL_NO_LEARNING | WSP_POOL_NO_DECAY | WSP_POOL_TRACK | WSP_POOL_CHECKED)

/* ---- Life ---- */

wsp_status wspi_pool_create(wsp_device *device, const wsp_pool_options *given,
                            wspi_account *account, void *owner, wsp_pool **out) {
    *out = NULL;
    wsp_pool_options options;
    wsp_status status = wspi_struct_in(&options, sizeof options, given, "wsp_pool_options");
    if (status)
        return status;
    if (options.flags & ~POOL_FLAGS)
        return WSPI_FAIL(WSP_E_UNSUPPORTED, "unknown pool flags 0x%x", (unsigned)options.flags);
    wsp_pool *pool = wspi_calloc(1, sizeof *pool);
    if (!pool)
        return WSP_E_OUT_OF_MEMORY;
    pool->parked.slot = WSPI_NO_SLOT;
    pool->cursor = &pool->parked;
    pool->small_bytes = WSPI_SMALL_BYTES;
    pool->granule_bytes = device->ops.granule_bytes;
    pool->padding_bytes = device->ops.padding_bytes;
    pool->device = wspi_device_retain(device);
    pool->options = options;
    pool->account = account ? account : &pool->own_account;
    pool->owner = owner;
    pool->epoch_length = 100;
    pool->splits_blocks = true;
    atomic_init(&pool->own_account.limit_bytes, options.limit_bytes);
    bool ready = wspi_heap_prepare(&pool->heap, 1) &&
                 wspi_grow(&pool->regions, &pool->region_capacity, 1, sizeof *pool->regions);
    status = ready ? wspi_inspect_start(pool) : WSP_E_OUT_OF_MEMORY;
    if (!status && !(options.flags & WSP_POOL_NO_LEARNING) && wspi_env_flag("WSPOOL_LEARN", true))
        status = wspi_learner_create(pool);
    if (!status)
        status = wsp_reserve(pool, options.reserve_bytes);
    if (status) {
        wspi_pool_discard(pool);
        return status;
    }
    wspi_pool_refresh(pool);
    *out = pool;
    return WSP_OK;
}

wsp_status wsp_pool_create(wsp_device *device, const wsp_pool_options *options, wsp_pool **out) {
    if (!out)
        return WSPI_NULL_ARGUMENT("out");
    *out = NULL;
    return device ? wspi_pool_create(device, options, NULL, NULL, out)
                  : WSPI_NULL_ARGUMENT("device");
}

void wspi_pool_discard(wsp_pool *pool) {
    if (pool->inspect)
        wspi_inspect_destroy(pool);
    if (pool->holds)
        wspi_holds_destroy(pool);
    wspi_learner_destroy(pool);
    wspi_release_all(pool);
    wspi_heap_destroy(&pool->heap);
    free(pool->regions);
    wsp_device_close(pool->device);
    free(pool);
}

/* Lets go of buffers that are freed but still kept from reuse. True if there were any. */
static bool pool_flush(wsp_pool *pool) {
    bool flushed = pool->inspect && wspi_inspect_flush(pool);
    return (pool->holds && wspi_holds_flush(pool)) || flushed;
}

wsp_status wsp_pool_destroy(wsp_pool *pool) {
    if (!pool)
        return WSP_OK;
    wsp_stats stats = {.struct_size = sizeof stats};
    wsp_pool_stats(pool, &stats);
    if (stats.live_buffers) {
        wsp_set_error(WSP_E_IN_USE, "cannot destroy the pool on %s: %llu %s of %s still live",
                      pool->device->name, (unsigned long long)stats.live_buffers,
                      stats.live_buffers == 1 ? "buffer" : "buffers",
                      wspi_size_text(stats.live_bytes).text);
        if (pool->inspect)
            wspi_inspect_name_leaks(pool);
        return WSP_E_IN_USE;
    }
    wsp_status status = pool->holds ? wspi_holds_may_destroy(pool) : WSP_OK;
    if (status)
        return status;
    pool_flush(pool);
    if (pool->held_bytes && (status = wspi_device_wait_stream(pool->device, pool->options.stream)))
        return status;
    wspi_pool_discard(pool);
    return WSP_OK;
}

/* ---- The route through the stages ---- */

void *wspi_inner_alloc(wsp_pool *pool, const wspi_request *request) {
    return pool->holds_active ? wspi_holds_alloc(pool, request)
                              : wspi_core_alloc(pool, request->bytes, request->alignment);
}

wsp_status wspi_inner_free(wsp_pool *pool, void *ptr) {
    if (!pool->holds_active && wspi_core_free(pool, ptr))
        return WSP_OK;
    return pool->holds ? wspi_holds_free(pool, ptr) : WSP_E_UNKNOWN_POINTER;
}

wsp_status wspi_inner_size(wsp_pool *pool, const void *ptr, size_t *bytes) {
    if (!pool->holds_active && wspi_core_size(pool, ptr, bytes))
        return WSP_OK;
    return pool->holds ? wspi_holds_size(pool, ptr, bytes) : WSP_E_UNKNOWN_POINTER;
}

wsp_status wspi_pool_size(wsp_pool *pool, const void *ptr, size_t *bytes) {
    return pool->inspect ? wspi_inspect_size(pool, ptr, bytes) : wspi_inner_size(pool, ptr, bytes);
}

wsp_status wspi_pool_free(wsp_pool *pool, void *ptr) {
    if (WSPI_LIKELY(pool->heap_only)) {
        uint32_t *link = wspi_heap_link(&pool->heap, (uintptr_t)ptr);
        if (WSPI_LIKELY(*link)) {
            if (!wspi_block_try_shelve(pool, link))
                wspi_block_free(pool, link);
            return WSP_OK;
        }
    }
    if (wspi_at_tape_end(pool) && wspi_follow_wrap(pool) && wspi_pool_try_free(pool, ptr))
        return WSP_OK;
    return pool->inspect ? wspi_inspect_free(pool, ptr) : wspi_inner_free(pool, ptr);
}

static wsp_status check_alignment(size_t alignment) {
    return alignment & (alignment - 1)
               ? WSPI_FAIL(WSP_E_INVALID, "alignment %zu is not a power of two", alignment)
               : WSP_OK;
}

static void *route_alloc(wsp_pool *pool, const wspi_request *request) {
    return pool->inspect || request->name ? wspi_inspect_alloc(pool, request)
                                          : wspi_inner_alloc(pool, request);
}

WSPI_INLINE bool heap_try_alloc(wsp_pool *pool, size_t bytes, void **out) {
    if (!pool->heap_only || pool->allocations >= pool->next_tick)
        return false;
    if (wspi_block_try_unshelve(pool, bytes, out))
        return true;
    wspi_block *block = wspi_block_try_alloc(pool, bytes);
    if (!block)
        return false;
    *out = (void *)block->address;
    return true;
}

void *wspi_pool_alloc(wsp_pool *pool, const wspi_request *request, uint32_t flags) {
    if (check_alignment(request->alignment))
        return NULL;
    if (flags & ~WSP_ZEROED) {
        wsp_set_error(WSP_E_UNSUPPORTED, "unknown allocation flags 0x%x", (unsigned)flags);
        return NULL;
    }
    /* Zeroing nothing tells whether the device can zero at all. */
    if (flags && wspi_device_zero(pool->device, NULL, 0, NULL))
        return NULL;
    if (wspi_at_tape_end(pool))
        wspi_follow_wrap(pool);
    void *ptr = NULL;
    size_t alignment = request->alignment + !request->alignment;
    bool served =
        !request->name && !(pool->cursor->address & (alignment - 1)) &&
        (wspi_pool_try_alloc(pool, request->bytes, &ptr) ||
         (alignment <= pool->granule_bytes && heap_try_alloc(pool, request->bytes, &ptr)));
    if (!served)
        ptr = route_alloc(pool, request);
    if (!ptr && wsp_last_status() == WSP_E_OUT_OF_MEMORY && pool_flush(pool))
        ptr = route_alloc(pool, request);
    if (ptr && flags && wspi_device_zero(pool->device, ptr, request->bytes, pool->options.stream)) {
        wspi_pool_free(pool, ptr);
        ptr = NULL;
    }
    pool->failures += !ptr;
    return ptr;
}

void *wspi_pool_resize(wsp_pool *pool, void *ptr, size_t bytes, size_t alignment) {
    size_t old_bytes = 0;
    if (check_alignment(alignment))
        return NULL;
    if (ptr && wspi_pool_size(pool, ptr, &old_bytes)) {
        wspi_pool_unknown(pool, ptr);
        return NULL;
    }
    if (ptr && !pool->inspect && !pool->holds_active &&
        (!alignment || (uintptr_t)ptr % alignment == 0) && wspi_core_resize(pool, ptr, bytes))
        return ptr;
    if (ptr && wspi_device_copy(pool->device, NULL, NULL, 0, NULL))
        return NULL;
    wspi_request request = {bytes, alignment, NULL};
    void *moved = ptr && pool->inspect ? wspi_inspect_successor(pool, ptr, &request)
                                       : wspi_pool_alloc(pool, &request, 0);
    if (!moved || !ptr)
        return moved;
    bool copied = !wspi_device_copy(pool->device, moved, ptr, wspi_min(bytes, old_bytes),
                                    pool->options.stream);
    wspi_pool_free(pool, copied ? ptr : moved);
    return copied ? moved : NULL;
}

wsp_status wspi_pool_unknown(wsp_pool *pool, const void *ptr) {
    for (size_t i = 0; i < pool->region_count; i++)
        if ((uintptr_t)ptr - pool->regions[i].address < pool->regions[i].bytes)
            return WSPI_FAIL(WSP_E_UNKNOWN_POINTER,
                             "%p is not a live buffer of the pool on %s: it was freed already, "
                             "or points inside a buffer",
                             ptr, pool->device->name);
    return WSPI_FAIL(WSP_E_UNKNOWN_POINTER,
                     "%p is not a live buffer of the pool on %s: it is outside the pool's memory",
                     ptr, pool->device->name);
}

/* ---- Allocating and freeing ---- */

static bool should_retry(wsp_pool *pool, size_t bytes, int tries) {
    return tries < 3 && wsp_last_status() == WSP_E_OUT_OF_MEMORY &&
           pool->options.on_out_of_memory &&
           (pool->options.on_out_of_memory(pool->options.user, bytes));
}

WSPI_NOINLINE void *wsp_alloc_with(wsp_pool *pool, size_t bytes, size_t alignment, uint32_t flags,
                                   const char *name) {
    if (!pool) {
        wsp_set_error(WSP_E_INVALID, "cannot allocate: the pool is NULL");
        return NULL;
    }
    wspi_request request = {bytes, alignment, name};
    void *ptr;
    for (int tries = 0; !(ptr = wspi_pool_alloc(pool, &request, flags)); tries++)
        if (!should_retry(pool, bytes, tries))
            break;
    return ptr;
}

static WSPI_NOINLINE void *alloc_off_plan(wsp_pool *pool, size_t bytes) {
    void *ptr;
    if (pool && heap_try_alloc(pool, bytes, &ptr))
        return ptr;
    if (pool && pool->recording && pool->allocations < pool->next_tick) {
        wspi_block *block = wspi_block_try_alloc(pool, bytes);
        if (block) {
            wspi_record_alloc(pool, bytes, 0);
            return (void *)block->address;
        }
    }
    return wsp_alloc_with(pool, bytes, 0, 0, NULL);
}

void *wsp_alloc(wsp_pool *pool, size_t bytes) {
    void *ptr;
    if (WSPI_LIKELY(pool && wspi_pool_try_alloc(pool, bytes, &ptr)))
        return ptr;
    return alloc_off_plan(pool, bytes);
}

static WSPI_NOINLINE wsp_status free_off_plan(wsp_pool *pool, void *ptr) {
    if (WSPI_UNLIKELY(!ptr))
        return WSP_OK;
    if (WSPI_UNLIKELY(!pool))
        return WSPI_FAIL(WSP_E_INVALID, "cannot free %p: the pool is NULL", ptr);
    wsp_status status = wspi_pool_free(pool, ptr);
    return WSPI_UNLIKELY(status == WSP_E_UNKNOWN_POINTER) ? wspi_pool_unknown(pool, ptr) : status;
}

wsp_status wsp_free(wsp_pool *pool, void *ptr) {
    if (WSPI_LIKELY(pool && wspi_pool_try_free(pool, ptr)))
        return WSP_OK;
    return free_off_plan(pool, ptr);
}

void *wsp_resize(wsp_pool *pool, void *ptr, size_t bytes, size_t alignment) {
    if (!pool) {
        (void)WSPI_NULL_ARGUMENT("pool");
        return NULL;
    }
    void *resized;
    for (int tries = 0; !(resized = wspi_pool_resize(pool, ptr, bytes, alignment)); tries++)
        if (!should_retry(pool, bytes, tries))
            break;
    return resized;
}

wsp_status wsp_buffer_size(wsp_pool *pool, const void *ptr, size_t *bytes) {
    if (!pool || !bytes)
        return WSPI_NULL_ARGUMENT(pool ? "bytes" : "pool");
    return !ptr || wspi_pool_size(pool, ptr, bytes) ? wspi_pool_unknown(pool, ptr) : WSP_OK;
}

wsp_status wsp_step(wsp_pool *pool) {
    if (!pool)
        return WSPI_NULL_ARGUMENT("pool");
    if (pool->inspect)
        wspi_inspect_step(pool);
    wspi_core_step(pool);
    return WSP_OK;
}

/* ---- What the pool holds ---- */

wsp_status wsp_reserve(wsp_pool *pool, size_t bytes) {
    if (!pool)
        return WSPI_NULL_ARGUMENT("pool");
    if (!bytes)
        return WSP_OK;
    if (bytes > WSPI_MAX_BYTES)
        return WSPI_FAIL(WSP_E_OUT_OF_MEMORY, "cannot reserve %zu bytes: no device is that large",
                         bytes);
    size_t size = wspi_block_size(pool, bytes);
    wspi_heap_clear_shelves(&pool->heap);
    for (size_t i = 0; i < pool->region_count; i++) {
        const wspi_block *blocks = pool->heap.blocks, *edge = &blocks[pool->regions[i].edge];
        for (const wspi_block *block = &blocks[edge->after];
             pool->regions[i].reserved && block != edge; block = &blocks[block->after])
            if (block->state == WSPI_FREE && block->size >= size)
                return WSP_OK;
    }
    size_t limit = atomic_load(&pool->account->limit_bytes);
    wsp_status status = wspi_reserve_region(pool, size);
    if (status == WSP_E_OUT_OF_MEMORY && pool->held_bytes && (!limit || size <= limit) &&
        !(status = wsp_trim(pool, 0)))
        status = wspi_reserve_region(pool, size);
    if (status == WSP_E_OUT_OF_MEMORY)
        wspi_explain_failure(pool, "reserve", bytes);
    /* The reserve replaces whatever was idle. If that cannot go now, decay will find it. */
    if (!status)
        wspi_release_idle(pool, 0, WSPI_ALL_KINDS, WSPI_WAIT_STREAM);
    return status;
}

wsp_status wsp_trim(wsp_pool *pool, size_t keep_bytes) {
    if (!pool)
        return WSPI_NULL_ARGUMENT("pool");
    if (pool->held_bytes > keep_bytes || pool->holds)
        pool_flush(pool);
    return wspi_core_trim(pool, keep_bytes, WSPI_WAIT_STREAM);
}

wsp_status wsp_set_limit(wsp_pool *pool, size_t limit_bytes) {
    if (!pool)
        return WSPI_NULL_ARGUMENT("pool");
    wspi_account *account = pool->account;
    size_t held = atomic_load(&account->held_bytes), elsewhere = held - pool->held_bytes;
    if (limit_bytes && held > limit_bytes) {
        wsp_stats stats = {.struct_size = sizeof stats};
        wsp_pool_stats(pool, &stats);
        wsp_status status = stats.live_bytes <= limit_bytes && elsewhere <= limit_bytes
                                ? wsp_trim(pool, limit_bytes - elsewhere)
                                : WSP_OK;
        if (status)
            return status;
        held = atomic_load(&account->held_bytes);
        if (held > limit_bytes)
            return WSPI_FAIL(WSP_E_IN_USE, "cannot lower the limit on %s to %s: live %s, held %s",
                             pool->device->name, wspi_size_text(limit_bytes).text,
                             wspi_size_text(stats.live_bytes).text, wspi_size_text(held).text);
    }
    atomic_store(&account->limit_bytes, limit_bytes);
    return WSP_OK;
}

wsp_status wsp_pool_stats(wsp_pool *pool, wsp_stats *out) {
    if (!pool)
        return WSPI_NULL_ARGUMENT("pool");
    wsp_stats stats = {
        .live_bytes = pool->live_bytes,
        .peak_live_bytes = wspi_max(pool->older_peak_bytes, pool->epoch_peak_bytes),
        .held_bytes = atomic_load(&pool->account->held_bytes),
        .peak_held_bytes = atomic_load(&pool->account->peak_held_bytes),
        .limit_bytes = atomic_load(&pool->account->limit_bytes),
        .largest_free_bytes = wspi_largest_free(pool),
        .bookkeeping_bytes = sizeof *pool + wspi_heap_bookkeeping_bytes(&pool->heap) +
                             pool->region_capacity * sizeof *pool->regions,
        .live_buffers = pool->allocations - pool->frees,
        .allocations = pool->allocations,
        .hits = pool->allocations - pool->misses,
        .misses = pool->misses,
        .failures = pool->failures,
        .device_allocs = pool->device_allocs,
        .device_frees = pool->device_frees,
        .steps = pool->steps,
        .lower_bound_bytes = wspi_recent_peak(pool),
    };
    wspi_learner_stats(pool, &stats);
    if (pool->holds)
        wspi_holds_stats(pool, &stats);
    if (pool->inspect)
        wspi_inspect_stats(pool, &stats);
    return wspi_struct_out(out, &stats, sizeof stats, "wsp_stats");
}

wsp_device *wsp_pool_device(const wsp_pool *pool) {
    return pool ? pool->device : NULL;
}
