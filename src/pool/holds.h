/* Holds: reasons why a freed buffer may not be reused yet.
 *
 * A buffer with any such reason has a record. A reason is a use on another stream, which ends
 * when a fence passes (fences.c), or a pin, which ends when a graph is released (capture.c). To
 * the core the buffer stays live until it is freed and its last reason has ended. */
#ifndef WSPI_HOLDS_H
#define WSPI_HOLDS_H

#include "base/map.h"
#include "platform/spin.h"
#include "pool/pool.h"

typedef struct {
    uintptr_t address;
    size_t bytes;
    struct wspi_part *home; /* whose memory it is; NULL for the pool's own */
    struct wspi_use *uses;  /* until it is freed */
    size_t reasons;
    bool freed;
} wspi_hold;

/* What one graph has in one pool. */
typedef struct wspi_part {
    wsp_graph *graph; /* NULL once released */
    wsp_pool *memory; /* NULL until the capture allocates */
    wspi_map pins;    /* the addresses pinned by name */
    /* Pinned when the capture began, so that a free need not allocate. Once it has ended, only
     * those that were freed meanwhile. */
    wspi_hold **older;
    size_t older_count, older_capacity;
    bool anchor;   /* the capture was on this pool, which must outlive the graph */
    bool finished; /* released, and its last launch is known to have ended */
    struct wspi_part *next;
} wspi_part;

struct wspi_holds {
    wspi_map records; /* by address */
    size_t own_count; /* records of the pool's own memory */
    size_t freed_bytes, freed_count;

    struct wspi_peer *peers; /* the other streams */
    size_t use_count, waiting_count;

    wspi_part *parts, *capturing;
    bool reap; /* a released graph has memory to give back */
    size_t graph_live_bytes, peak_live_bytes;
    wsp_stats retired; /* the counts of graphs that are gone */
};

/* The calling thread, if the handle means another stream on each; otherwise 0. */
static inline uintptr_t wspi_stream_thread(const wsp_device *device, const void *stream) {
    return stream && stream == device->ops.per_thread_stream ? wspi_thread_id() : 0;
}

/* ---- holds.c ---- */

bool wspi_holds_start(wsp_pool *pool);

/* Call after any change, so that the stage is skipped whenever it can be. */
void wspi_holds_refresh(wsp_pool *pool);

wspi_hold *wspi_hold_find(const wsp_pool *pool, uintptr_t address);

/* A new record with no reason yet, or NULL if memory ran out. */
wspi_hold *wspi_hold_create(wsp_pool *pool, uintptr_t address, size_t bytes, wspi_part *home);

/* Adds a reason to a live buffer. Sets no message for WSP_E_UNKNOWN_POINTER. */
wsp_status wspi_hold_take(wsp_pool *pool, const void *ptr, wspi_hold **out);
void wspi_hold_drop(wsp_pool *pool, wspi_hold *hold);

/* Waits for the other streams and for released graphs, and lets go of what they held. */
wsp_status wspi_holds_drain(wsp_pool *pool);

/* The same, once the caller has waited for the whole device. */
void wspi_holds_settle(wsp_pool *pool);

static inline bool wspi_holds_any(const wsp_pool *pool) {
    return pool->holds && (pool->holds->records.count || pool->holds->parts);
}

/* ---- fences.c ---- */

/* Sets no message for WSP_E_UNKNOWN_POINTER. */
wsp_status wspi_use_add(wsp_pool *pool, const void *ptr, void *stream);

/* The buffer has been freed, so its uses now wait for a fence. Calls no driver. */
void wspi_uses_queue(wsp_pool *pool, wspi_hold *hold);

/* Records the fences that are due, and ends the uses whose fence has passed or is waited for. */
wsp_status wspi_uses_poll(wsp_pool *pool, bool wait);

/* Ends every waiting use, with no look at its fence. */
void wspi_uses_settle(wsp_pool *pool);

/* Ends every use on a stream that the caller has waited for. */
void wspi_uses_forget(wsp_pool *pool, void *stream);

/* ---- capture.c. The caller sets keeps_memory while any graph is being captured. ---- */

/* Pins, until wspi_part_end, every buffer that is live now. On failure call wspi_part_end. */
wsp_status wspi_part_begin(wsp_pool *pool, wsp_graph *graph);

/* Serves requests from the graph's memory until wspi_part_end. */
wsp_status wspi_part_serve(wsp_pool *pool, wsp_graph *graph);
void wspi_part_end(wsp_pool *pool, const wsp_graph *graph);

/* After wspi_part_end, for a capture that could not begin. */
void wspi_part_abandon(wsp_pool *pool, const wsp_graph *graph);

/* Sets no message for WSP_E_UNKNOWN_POINTER. */
wsp_status wspi_part_pin(wsp_pool *pool, wsp_graph *graph, const void *ptr);

bool wspi_part_exists(const wsp_pool *pool, const wsp_graph *graph);

/* Calls no driver: the memory goes at the next reap. */
void wspi_part_release(wsp_pool *pool, const wsp_graph *graph);

void *wspi_part_alloc(wsp_pool *pool, const wspi_request *request);

/* Unpins for released graphs and gives their idle memory back. */
wsp_status wspi_parts_reap(wsp_pool *pool, wspi_wait wait);

void wspi_parts_stats(const wsp_pool *pool, wsp_stats *stats);

#endif
