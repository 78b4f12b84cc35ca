/* The pool's insides.
 *
 * A call passes through up to four stages, and skips those that have nothing to do:
 *
 *   inspect   names, the observer, guard bytes          inspect.c
 *   holds     other streams and captured graphs         holds.c
 *   plan      a slot, if the call is on the tape        follow.c
 *   heap      a block, and more regions if need be      blocks.c, regions.c
 *
 * The last two are the core (core.c). When the first two are off and the plan is being followed
 * exactly, wspi_pool_try_alloc and wspi_pool_try_free do the whole job. */
#ifndef WSPI_POOL_H
#define WSPI_POOL_H

#include "device/device.h"
#include "heap/heap.h"

#include <wspool/streams.h>

/* What is held against one limit. A pool has its own, unless it is part of a wsp_shared or a
 * graph. */
typedef struct wspi_account {
    atomic_size_t held_bytes, peak_held_bytes;
    atomic_size_t limit_bytes; /* 0: none */
    /* Optional: told of each address range that a pool gains, which may be refused, or loses. */
    wsp_status (*region_added)(struct wspi_account *, wsp_pool *, uintptr_t address, size_t bytes);
    void (*region_removed)(struct wspi_account *, wsp_pool *, uintptr_t address);
} wspi_account;

typedef struct {
    uintptr_t address; /* as the device gave it */
    size_t bytes;
    uint32_t edge;
    bool reserved; /* by wsp_reserve */
} wspi_region;

/* One call on the tape. An entry that the short path must not serve has `limit` and `bytes` 0. */
typedef struct {
    uintptr_t address;
    size_t least;  /* alloc: a smaller request than this is some other call */
    size_t limit;  /* alloc: the largest request that the slot takes */
    size_t bytes;  /* alloc: the request while the slot is live, or else 0; free: the last one */
    int32_t mate;  /* free: from here to its alloc */
    uint32_t slot; /* or one of the three below */
} wspi_entry;

#define WSPI_NO_SLOT UINT32_MAX
#define WSPI_STEP_END (UINT32_MAX - 1)
#define WSPI_TAPE_END (UINT32_MAX - 2)

struct wsp_pool {
    /* The short paths use only these. */
    wspi_entry *cursor; /* the next call, or &parked */
    size_t live_bytes;
    size_t epoch_peak_bytes; /* of live bytes, since decay last looked */
    uint64_t allocations, frees;

    bool heap_only;     /* no other stage wants to see calls */
    bool recording;     /* none but the learner, which has no tape */
    bool splits_blocks; /* false for a while: a free block serves only its own size */
    size_t small_bytes; /* a block below this is WSPI_SMALL */
    size_t granule_bytes, padding_bytes;
    uint64_t next_tick; /* the count of allocations at which decay and learning next run */
    wspi_entry parked;

    wsp_device *device;
    wsp_pool_options options;
    wspi_account *account;
    void *owner; /* for the wsp_shared or the graph that this pool is part of */

    struct wspi_inspect *inspect; /* NULL, or sees every call */
    struct wspi_holds *holds;     /* NULL, or sees pointers that the core does not know */
    bool holds_active;            /* holds sees every call */
    wsp_graph *capture;           /* the graph being captured on the pool's stream */
    bool keeps_memory;            /* nothing may go back to the device, or be waited for */

    struct wspi_learner *learner; /* NULL if learning is off */

    wspi_region *regions;
    size_t region_count, region_capacity;
    size_t held_bytes, kind_bytes[WSPI_KINDS];
    size_t slack_bytes;         /* idle memory that experience says is worth keeping */
    bool device_misaligns;      /* it ignored an alignment, so ask it for a little more */
    unsigned patience;          /* times to do without more slack, because a plan is expected */
    size_t expected_peak_bytes; /* by a saved plan, until the epoch ends */
    size_t planned_bytes;       /* the most that the latest layout has live */
    size_t reserved_bytes;      /* by wsp_reserve */

    size_t last_epoch_peak_bytes, older_peak_bytes, decayed_from_bytes;
    uint64_t epoch_length, epoch_steps, epoch_allocations;

    uint64_t steps, misses, failures, device_allocs, device_frees;
    wspi_account own_account;
    wspi_heap heap;
};

typedef struct {
    size_t bytes;
    size_t alignment; /* a power of two, or 0 */
    const char *name; /* or NULL */
} wspi_request;

static inline void *wspi_pool_stream(const wsp_pool *pool) {
    return pool->options.stream;
}
static inline wsp_graph *wspi_pool_capture(const wsp_pool *pool) {
    return pool->capture;
}

static inline bool wspi_pool_decays(const wsp_pool *pool) {
    return !(pool->options.flags & WSP_POOL_NO_DECAY);
}

static inline size_t wspi_recent_peak(const wsp_pool *pool) {
    return wspi_max(pool->epoch_peak_bytes, pool->last_epoch_peak_bytes);
}

/* The size of the block for a request of at most WSPI_MAX_BYTES. */
WSPI_INLINE size_t wspi_block_size(const wsp_pool *pool, size_t bytes) {
    return wspi_round_up(bytes + !bytes + pool->padding_bytes, pool->granule_bytes);
}

WSPI_INLINE void wspi_count_alloc(wsp_pool *pool, size_t bytes) {
    size_t live = pool->live_bytes + bytes;
    pool->live_bytes = live;
    pool->allocations++;
    if (WSPI_UNLIKELY(live > pool->epoch_peak_bytes))
        pool->epoch_peak_bytes = live;
}

WSPI_INLINE void wspi_count_free(wsp_pool *pool, size_t bytes) {
    pool->live_bytes -= bytes;
    pool->frees++;
}

/* True, with the buffer in *out, if the plan expects this request next. */
WSPI_INLINE bool wspi_pool_try_alloc(wsp_pool *pool, size_t bytes, void **out) {
    wspi_entry *entry = pool->cursor;
    if (WSPI_UNLIKELY(bytes > entry->limit || bytes < entry->least || !bytes))
        return false;
    pool->cursor = entry + 1;
    entry->bytes = bytes;
    wspi_count_alloc(pool, bytes);
    *out = (void *)entry->address;
    return true;
}

/* True, and the buffer is freed, if the plan expects this free next. */
WSPI_INLINE bool wspi_pool_try_free(wsp_pool *pool, const void *ptr) {
    wspi_entry *entry = pool->cursor, *alloc = entry + entry->mate;
    size_t bytes = alloc->bytes;
    if (WSPI_UNLIKELY(entry->address != (uintptr_t)ptr || !bytes))
        return false;
    pool->cursor = entry + 1;
    alloc->bytes = 0;
    entry->bytes = bytes;
    wspi_count_free(pool, bytes);
    return true;
}

/* ---- pool.c: all stages. These never run on_out_of_memory. ---- */

/* wsp_pool_create on another's account, or on its own if `account` is NULL. The options' limit
 * is then not used. `owner` is set before the first region is added. */
wsp_status wspi_pool_create(wsp_device *device, const wsp_pool_options *options,
                            wspi_account *account, void *owner, wsp_pool **out);

/* Gives everything back, live or not, without waiting for the stream. */
void wspi_pool_discard(wsp_pool *pool);

/* Call after changing `inspect` or `holds_active`. */
void wspi_pool_refresh(wsp_pool *pool);

void *wspi_pool_alloc(wsp_pool *pool, const wspi_request *request, uint32_t flags);
void *wspi_pool_resize(wsp_pool *pool, void *ptr, size_t bytes, size_t alignment);

/* These two set no message for WSP_E_UNKNOWN_POINTER, so that a caller can try another pool. */
wsp_status wspi_pool_free(wsp_pool *pool, void *ptr);
wsp_status wspi_pool_size(wsp_pool *pool, const void *ptr, size_t *bytes);

/* Sets the message for such a pointer, and returns WSP_E_UNKNOWN_POINTER. */
wsp_status wspi_pool_unknown(wsp_pool *pool, const void *ptr);

/* The stages after inspect, with the same rules. */
void *wspi_inner_alloc(wsp_pool *pool, const wspi_request *request);
wsp_status wspi_inner_free(wsp_pool *pool, void *ptr);
wsp_status wspi_inner_size(wsp_pool *pool, const void *ptr, size_t *bytes);

/* ---- core.c: the plan and the heap ---- */

void *wspi_core_alloc(wsp_pool *pool, size_t bytes, size_t alignment);
bool wspi_core_free(wsp_pool *pool, const void *ptr);
bool wspi_core_size(wsp_pool *pool, const void *ptr, size_t *bytes);

/* Resizes a live buffer where it stands, if it can. */
bool wspi_core_resize(wsp_pool *pool, const void *ptr, size_t bytes);

void wspi_core_step(wsp_pool *pool);

typedef void (*wspi_live_fn)(void *user, uintptr_t address, size_t bytes);
void wspi_core_each_live(wsp_pool *pool, wspi_live_fn visit, void *user);

/* How to be sure that queued work has ended before memory goes back to the device. */
typedef enum {
    WSPI_WAIT_STREAM, /* a fence on the pool's stream */
    WSPI_WAIT_NONE    /* the caller has seen to it */
} wspi_wait;

/* Hands idle memory back, the plan's too, until this pool holds at most `keep_bytes`. */
wsp_status wspi_core_trim(wsp_pool *pool, size_t keep_bytes, wspi_wait wait);

/* WSP_OK if all records agree with each other. */
wsp_status wspi_core_check(wsp_pool *pool);

/* ---- inspect.c ---- */

/* At creation: turns inspection on if the flags, the environment or a sanitizer ask for it. */
wsp_status wspi_inspect_start(wsp_pool *pool);
void wspi_inspect_destroy(wsp_pool *pool);

/* Also gets a named request while pool->inspect is still NULL. */
void *wspi_inspect_alloc(wsp_pool *pool, const wspi_request *request);
wsp_status wspi_inspect_free(wsp_pool *pool, void *ptr);
wsp_status wspi_inspect_size(wsp_pool *pool, const void *ptr, size_t *bytes);
void wspi_inspect_step(wsp_pool *pool);

/* Lets go of freed buffers that it was keeping from reuse. True if there were any. */
bool wspi_inspect_flush(wsp_pool *pool);

/* Corrects live bytes and counts for guard bytes and for those buffers. */
void wspi_inspect_stats(wsp_pool *pool, wsp_stats *stats);

/* Adds the names of the live buffers to the last error. */
void wspi_inspect_name_leaks(wsp_pool *pool);

/* ---- holds.c ---- */

void wspi_holds_destroy(wsp_pool *pool);
void *wspi_holds_alloc(wsp_pool *pool, const wspi_request *request);
wsp_status wspi_holds_free(wsp_pool *pool, void *ptr);
wsp_status wspi_holds_size(wsp_pool *pool, const void *ptr, size_t *bytes);

/* Waits for other streams and lets go of the freed buffers that they held. True if any. */
bool wspi_holds_flush(wsp_pool *pool);

/* Adds the graphs' buffers, and takes away those that are freed but still held. */
void wspi_holds_stats(wsp_pool *pool, wsp_stats *stats);

/* WSP_E_IN_USE if a graph has not been released. */
wsp_status wspi_holds_may_destroy(wsp_pool *pool);

#endif
