/* Serving a request from the heap. */
#ifndef WSPI_BLOCKS_H
#define WSPI_BLOCKS_H

#include "pool/pool.h"

/* Counts every allocation and free; the difference of two is a buffer's age. */
WSPI_INLINE uint64_t wspi_now(const wsp_pool *pool) {
    return pool->allocations + pool->frees;
}

WSPI_INLINE wspi_kind wspi_kind_of(const wsp_pool *pool, size_t size) {
    return size < pool->small_bytes ? WSPI_SMALL : WSPI_LARGE;
}

/* A small request must not break into an idle region: it could pin it for good. */
WSPI_INLINE bool wspi_would_pin(const wsp_pool *pool, const wspi_block *block, size_t size) {
    bool wasteful = pool->splits_blocks ? block->before == block->after && block->size / 64 > size
                                        : block->size - block->size / 16 > size;
    return wasteful && block->kind != WSPI_SMALL && pool->small_bytes;
}

WSPI_INLINE void wspi_block_begin(wsp_pool *pool, wspi_block *block, size_t bytes) {
    block->slack = (uint32_t)(block->size - bytes);
    block->born = (uint32_t)wspi_now(pool);
    block->slot = WSPI_NO_SLOT;
    wspi_count_alloc(pool, bytes);
}

/* The live block for a request that held memory can serve at once, or NULL. */
WSPI_INLINE wspi_block *wspi_block_try_alloc(wsp_pool *pool, size_t bytes) {
    wspi_heap *heap = &pool->heap;
    if (WSPI_UNLIKELY(bytes > WSPI_MAX_BYTES || !heap->spare_count))
        return NULL;
    size_t size = wspi_block_size(pool, bytes);
    uint32_t index = wspi_heap_find(heap, wspi_kind_of(pool, size), size);
    if (WSPI_UNLIKELY(!index || wspi_would_pin(pool, &heap->blocks[index], size)))
        return NULL;
    wspi_block *block = &heap->blocks[wspi_heap_take(heap, index, size)];
    wspi_block_begin(pool, block, bytes);
    return block;
}

WSPI_INLINE size_t wspi_block_bytes(const wspi_block *block) {
    return block->size - block->slack;
}

WSPI_INLINE void wspi_block_free(wsp_pool *pool, uint32_t *link) {
    wspi_count_free(pool, wspi_block_bytes(&pool->heap.blocks[*link]));
    wspi_heap_give(&pool->heap, link);
}

/* With this many live buffers the heap's records no longer fit in the cache. Shelves cost about
 * 5% in fragments, so the buffers must also be small on average. They are used only while the
 * heap works alone, and are cleared before the pool grows or shrinks. */
#define WSPI_CROWD 16384u
#define WSPI_CROWD_MEAN_BYTES 4096u

WSPI_INLINE bool wspi_block_try_unshelve(wsp_pool *pool, size_t bytes, void **out) {
    if (WSPI_LIKELY(!pool->heap.shelved_count) || bytes > WSPI_MAX_BYTES)
        return false;
    uint32_t index = wspi_heap_unshelve(&pool->heap, wspi_block_size(pool, bytes));
    if (!index)
        return false;
    wspi_block *block = &pool->heap.blocks[index];
    wspi_block_begin(pool, block, bytes);
    *out = (void *)block->address;
    return true;
}

WSPI_INLINE bool wspi_block_try_shelve(wsp_pool *pool, uint32_t *link) {
    const wspi_block *block = &pool->heap.blocks[*link];
    uint64_t live = pool->allocations - pool->frees;
    if (WSPI_LIKELY(live < WSPI_CROWD) || pool->live_bytes / WSPI_CROWD_MEAN_BYTES >= live ||
        block->kind != wspi_kind_of(pool, block->size) || !wspi_heap_shelve(&pool->heap, link))
        return false;
    wspi_count_free(pool, wspi_block_bytes(block));
    return true;
}

typedef enum {
    WSPI_PASSING, /* an ordinary buffer */
    WSPI_STAYING, /* expected to outlive its step */
    WSPI_GROWING  /* the same, and to be replaced by a slightly larger one */
} wspi_life;

/* The live block for any request of at most WSPI_MAX_BYTES, or NULL with the error set. */
wspi_block *wspi_block_alloc(wsp_pool *pool, size_t bytes, size_t alignment, wspi_life life);

/* Puts the pool's figures before the out-of-memory error that was just set. */
void wspi_explain_failure(wsp_pool *pool, const char *verb, size_t bytes);

size_t wspi_largest_free(const wsp_pool *pool);

#endif
