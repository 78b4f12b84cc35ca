/* A request that the heap's short path could not serve: look harder, grow, and at last take
 * the out-of-memory steps. */
#include "pool/blocks.h"

#include "pool/learn.h"
#include "pool/regions.h"

typedef struct {
    wspi_kind kind;
    size_t size, alignment;
} block_request;

static uint32_t find_block(wsp_pool *pool, wspi_kind kind, const block_request *request) {
    uint32_t index = request->alignment == pool->granule_bytes
                         ? wspi_heap_find(&pool->heap, kind, request->size)
                         : 0;
    return index ? index : wspi_heap_search(&pool->heap, kind, request->size, request->alignment);
}

static uint32_t find_fitting_block(wsp_pool *pool, const block_request *request) {
    uint32_t index = find_block(pool, request->kind, request);
    return index && !wspi_would_pin(pool, &pool->heap.blocks[index], request->size) ? index : 0;
}

static uint32_t find_any_block(wsp_pool *pool, const block_request *request) {
    uint32_t index = 0;
    for (wspi_kind kind = WSPI_SMALL; kind < WSPI_KINDS && !index; kind++)
        index = find_block(pool, kind, request);
    return index;
}

static wsp_status grow_for(wsp_pool *pool, const block_request *request, bool exact,
                           uint32_t *index) {
    return wspi_grow_pool(pool, request->kind, request->size, request->alignment, exact, index);
}

static wsp_status last_resorts(wsp_pool *pool, const block_request *request, uint32_t *index) {
    wsp_status status = grow_for(pool, request, true, index);
    for (int round = 0; round < 2 && status == WSP_E_OUT_OF_MEMORY; round++) {
        if (round == 1 && !wspi_plan_yield(pool))
            break;
        size_t held = pool->held_bytes;
        status = wspi_release_idle(pool, 0, WSPI_EVERYTHING, WSPI_WAIT_STREAM);
        if (status == WSP_E_DEVICE)
            return status;
        status =
            pool->held_bytes < held ? grow_for(pool, request, true, index) : WSP_E_OUT_OF_MEMORY;
        if (status == WSP_E_OUT_OF_MEMORY && (*index = find_any_block(pool, request)))
            return WSP_OK;
    }
    return status;
}

static wsp_status obtain_block(wsp_pool *pool, const block_request *request, uint32_t *index) {
    if ((*index = find_fitting_block(pool, request)))
        return WSP_OK;
    if (pool->heap.shelved_count) {
        wspi_heap_clear_shelves(&pool->heap);
        return obtain_block(pool, request, index);
    }
    size_t limit = atomic_load(&pool->account->limit_bytes);
    if (limit && request->size > limit)
        return WSPI_FAIL(WSP_E_OUT_OF_MEMORY, "it is over the limit");
    if (request->kind == WSPI_LARGE && wspi_plan_make_way(pool, request->size) &&
        (*index = find_fitting_block(pool, request)))
        return WSP_OK;
    uint64_t calls = pool->device_allocs;
    wsp_status status = grow_for(pool, request, false, index);
    if (status == WSP_E_OUT_OF_MEMORY)
        status = last_resorts(pool, request, index);
    pool->misses += !status && calls != pool->device_allocs;
    return status;
}

void wspi_explain_failure(wsp_pool *pool, const char *verb, size_t bytes) {
    size_t limit = atomic_load(&pool->account->limit_bytes);
    wsp_set_error(WSP_E_OUT_OF_MEMORY,
                  "cannot %s %s on %s: limit %s, live %s, held %s, largest free block %s (%s)",
                  verb, wspi_size_text(bytes).text, pool->device->name,
                  limit ? wspi_size_text(limit).text : "none",
                  wspi_size_text(pool->live_bytes).text,
                  wspi_size_text(atomic_load(&pool->account->held_bytes)).text,
                  wspi_size_text(wspi_largest_free(pool)).text, wsp_last_error());
}

size_t wspi_largest_free(const wsp_pool *pool) {
    size_t largest = 0;
    for (wspi_kind kind = WSPI_SMALL; kind < WSPI_KINDS; kind++) {
        uint32_t index = wspi_heap_largest(&pool->heap, kind);
        for (int tries = 64; index && tries--; index = pool->heap.blocks[index].next)
            largest = wspi_max(largest, pool->heap.blocks[index].size);
    }
    return largest;
}

wspi_block *wspi_block_alloc(wsp_pool *pool, size_t bytes, size_t alignment, wspi_life life) {
    wspi_heap *heap = &pool->heap;
    size_t size = wspi_block_size(pool, bytes);
    block_request request = {wspi_kind_of(pool, size), size,
                             wspi_max(alignment, pool->granule_bytes)};
    if (life != WSPI_PASSING && request.kind == WSPI_LARGE && pool->small_bytes) {
        request.kind = WSPI_LASTING;
        /* Sizes in steps of 1/16, so that a block serves several generations of the buffer. */
        if (life == WSPI_GROWING && !atomic_load(&pool->account->limit_bytes))
            request.size =
                wspi_round_up(size, wspi_min((size_t)1 << (wspi_log2(size) - 4), 1024 * WSPI_MIB));
    }
    uint32_t index = 0;
    wsp_status status = obtain_block(pool, &request, &index);
    if (!status && !wspi_heap_prepare(heap, 2))
        status = WSP_E_OUT_OF_MEMORY;
    if (status) {
        if (status == WSP_E_OUT_OF_MEMORY)
            wspi_explain_failure(pool, "allocate", bytes);
        return NULL;
    }
    uintptr_t address = wspi_round_up(heap->blocks[index].address, request.alignment);
    index = address == heap->blocks[index].address
                ? wspi_heap_take(heap, index, request.size)
                : wspi_heap_mark(heap, index, address, request.size, WSPI_LIVE);
    wspi_block_begin(pool, &heap->blocks[index], bytes);
    return &heap->blocks[index];
}
