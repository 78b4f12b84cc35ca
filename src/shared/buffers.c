/* wsp_shared: the calls on buffers. */
#include "shared/shared.h"

#include <string.h>

#define OUT_OF_MEMORY_CALLBACKS 3

static void *alloc_in_lane(wsp_shared *shared, wspi_lane *lane, const wspi_request *request,
                           uint32_t flags) {
    if (WSPI_UNLIKELY(shared->forked) && wspi_device_usable(shared->device))
        return NULL;
    if (WSPI_UNLIKELY(shared->captures) && wspi_lane_join_capture(shared, lane))
        return NULL;
    return wspi_pool_alloc(lane->pool, request, flags);
}

/* Without streams any lane can serve any thread, which reaches the gaps between the live
 * buffers of other lanes. */
static void *alloc_in_any_lane(wsp_shared *shared, const wspi_request *request, uint32_t flags) {
    void *ptr = NULL;
    WSPI_EACH_LANE(lane, shared)
        if (!ptr && lane->pool->held_bytes >= request->bytes)
            ptr = alloc_in_lane(shared, lane, request, flags);
    return ptr;
}

/* A lane's own message has only its share of the figures, and then the cause in brackets. */
static void explain_out_of_memory(wsp_shared *shared, size_t bytes) {
    const char *cause = strstr(wsp_last_error(), " (");
    if (!cause)
        return;
    wsp_stats stats;
    wspi_shared_totals(shared, &stats);
    wsp_set_error(WSP_E_OUT_OF_MEMORY,
                  "cannot allocate %s on %s: limit %s, live %s, held %s, largest free block %s%s",
                  wspi_size_text(bytes).text, shared->device->name,
                  stats.limit_bytes ? wspi_size_text(stats.limit_bytes).text : "none",
                  wspi_size_text(stats.live_bytes).text, wspi_size_text(stats.held_bytes).text,
                  wspi_size_text(stats.largest_free_bytes).text, cause);
}

/* A request that can never fit must not cost the other lanes their memory and plans. */
static bool other_lanes_could_help(const wsp_shared *shared, size_t bytes) {
    size_t limit = atomic_load(&shared->account.limit_bytes);
    return shared->lane_count > 1 && bytes <= (limit ? limit : WSPI_MAX_BYTES);
}

/* Everything stays locked until the request is served, so that no one else takes the room. */
static void *alloc_after_reclaim(wsp_shared *shared, const wspi_request *request, void *stream,
                                 uint32_t flags) {
    void *ptr = NULL;
    wspi_shared_lock(shared);
    bool may_wait = !shared->captures && !wspi_device_is_capturing(shared->device, stream);
    if (other_lanes_could_help(shared, request->bytes) &&
        (!may_wait || !wspi_shared_reclaim(shared, 0))) {
        WSPI_EACH_LANE(lane, shared)
            if (wspi_lane_serves(shared, lane, stream))
                ptr = alloc_in_lane(shared, lane, request, flags);
        if (!ptr && !wspi_device_has_streams(shared->device))
            ptr = alloc_in_any_lane(shared, request, flags);
    }
    if (!ptr && wsp_last_status() == WSP_E_OUT_OF_MEMORY)
        explain_out_of_memory(shared, request->bytes);
    wspi_shared_unlock(shared);
    return ptr;
}

/* A thread can go quiet for good without exiting, so growth is a reason to look for idle lanes.
 * With streams the wait would stall the device, and only new streams are a reason. */
static void sweep_after_growth(wsp_shared *shared) {
    if (WSPI_LIKELY(atomic_load_explicit(&shared->account.held_bytes, memory_order_relaxed) <
                    atomic_load_explicit(&shared->sweep_bytes, memory_order_relaxed)) ||
        wspi_device_has_streams(shared->device))
        return;
    wspi_shared_lock(shared);
    if (atomic_load(&shared->account.held_bytes) >= atomic_load(&shared->sweep_bytes))
        wspi_shared_sweep(shared);
    wspi_shared_unlock(shared);
}

static void *alloc_on_stream(wsp_shared *shared, const wspi_request *request, void *stream,
                             uint32_t flags) {
    wspi_visit visit;
    if (wspi_enter_stream(shared, stream, &visit))
        return NULL;
    void *ptr = alloc_in_lane(shared, visit.lane, request, flags);
    wspi_lane_leave(shared, visit);
    if (ptr)
        sweep_after_growth(shared);
    return ptr;
}

/* What follows a request's first failure. */
static WSPI_NOINLINE void *alloc_again(wsp_shared *shared, const wspi_request *request,
                                       void *stream, uint32_t flags) {
    for (int calls = 0; wsp_last_status() == WSP_E_OUT_OF_MEMORY; calls++) {
        void *ptr = alloc_after_reclaim(shared, request, stream, flags);
        if (ptr)
            return ptr;
        if (wsp_last_status() != WSP_E_OUT_OF_MEMORY || calls == OUT_OF_MEMORY_CALLBACKS ||
            !shared->options.on_out_of_memory)
            break;
        bool again = shared->options.on_out_of_memory(shared->options.user, request->bytes);
        if (!again)
            break;
        ptr = alloc_on_stream(shared, request, stream, flags);
        if (ptr)
            return ptr;
    }
    wspi_mutex_lock(&shared->mutex);
    shared->failures++;
    wspi_mutex_unlock(&shared->mutex);
    return NULL;
}

void *wsp_shared_alloc_with(wsp_shared *shared, size_t bytes, void *stream, size_t alignment,
                            uint32_t flags, const char *name) {
    if (!shared) {
        (void)WSPI_NULL_ARGUMENT("shared");
        return NULL;
    }
    if (name && wspi_shared_track(shared))
        return NULL;
    wspi_request request = {bytes, alignment, name};
    void *ptr = alloc_on_stream(shared, &request, stream, flags);
    return ptr ? ptr : alloc_again(shared, &request, stream, flags);
}

/* Inside the lane by its bias, with a request that the plan did not expect. */
static WSPI_NOINLINE void *alloc_unplanned(wsp_shared *shared, size_t bytes, void *stream,
                                           wspi_claim *claim) {
    void *ptr = wsp_alloc(claim->pool, bytes);
    wspi_claim_leave(claim);
    if (WSPI_UNLIKELY(!ptr))
        return alloc_again(shared, &(wspi_request){.bytes = bytes}, stream, 0);
    sweep_after_growth(shared);
    return ptr;
}

void *wsp_shared_alloc(wsp_shared *shared, size_t bytes, void *stream) {
    wspi_claim *claim = wspi_last_claim;
    if (WSPI_UNLIKELY(claim->stream != stream || !wspi_claim_enter(claim, shared)))
        return wsp_shared_alloc_with(shared, bytes, stream, 0, 0, NULL);
    void *ptr;
    if (!wspi_pool_try_alloc(claim->pool, bytes, &ptr))
        return alloc_unplanned(shared, bytes, stream, claim);
    wspi_claim_leave(claim);
    return ptr;
}

static wsp_status free_in_visit(wsp_shared *shared, wspi_visit visit, void *ptr) {
    wsp_status status = wspi_pool_free(visit.lane->pool, ptr);
    wspi_lane_leave(shared, visit);
    return status;
}

static WSPI_NOINLINE wsp_status free_by_address(wsp_shared *shared, void *ptr) {
    wspi_visit visit;
    wsp_status status = wspi_enter_address(shared, ptr, &visit) ? free_in_visit(shared, visit, ptr)
                                                                : WSP_E_UNKNOWN_POINTER;
    return status == WSP_E_UNKNOWN_POINTER ? wspi_shared_unknown(shared, ptr) : status;
}

static WSPI_NOINLINE wsp_status free_unbiased(wsp_shared *shared, void *ptr, wspi_claim *claim) {
    if (!ptr)
        return WSP_OK;
    if (!shared)
        return WSPI_FAIL(WSP_E_INVALID, "wsp_shared_free: shared is NULL");
    /* A guess is not worth taking the bias from another thread. */
    if (claim->serial == shared->serial &&
        !atomic_load_explicit(&claim->lane->bias, memory_order_relaxed)) {
        wsp_status status = free_in_visit(shared, wspi_lane_enter(shared, claim->lane, claim), ptr);
        if (status != WSP_E_UNKNOWN_POINTER)
            return status;
    }
    return free_by_address(shared, ptr);
}

static WSPI_NOINLINE wsp_status free_unplanned(wsp_shared *shared, void *ptr, wspi_claim *claim) {
    wsp_status status = ptr ? wspi_pool_free(claim->pool, ptr) : WSP_OK;
    wspi_claim_leave(claim);
    return WSPI_LIKELY(status != WSP_E_UNKNOWN_POINTER) ? status : free_by_address(shared, ptr);
}

wsp_status wsp_shared_free(wsp_shared *shared, void *ptr) {
    wspi_claim *claim = wspi_last_claim;
    if (!wspi_claim_enter(claim, shared))
        return free_unbiased(shared, ptr, claim);
    if (!wspi_pool_try_free(claim->pool, ptr))
        return free_unplanned(shared, ptr, claim);
    wspi_claim_leave(claim);
    return WSP_OK;
}

wsp_status wsp_shared_buffer_size(wsp_shared *shared, const void *ptr, size_t *bytes) {
    if (!shared || !bytes)
        return WSPI_NULL_ARGUMENT(shared ? "bytes" : "shared");
    wspi_visit visit;
    if (!wspi_enter_address(shared, ptr, &visit))
        return wspi_shared_unknown(shared, ptr);
    wsp_status status = wspi_pool_size(visit.lane->pool, ptr, bytes);
    wspi_lane_leave(shared, visit);
    return status == WSP_E_UNKNOWN_POINTER ? wspi_shared_unknown(shared, ptr) : status;
}

/* The copy is queued on `stream`, which need not be the old buffer's own. */
static void *move_buffer(wsp_shared *shared, void *ptr, size_t old_bytes, size_t bytes,
                         void *stream, size_t alignment) {
    if (wsp_shared_use_on_stream(shared, ptr, stream))
        return NULL;
    void *moved = wsp_shared_alloc_with(shared, bytes, stream, alignment, 0, NULL);
    if (!moved)
        return NULL;
    bool failed = wspi_device_copy(shared->device, moved, ptr, wspi_min(bytes, old_bytes), stream);
    wsp_shared_free(shared, failed ? moved : ptr);
    return failed ? NULL : moved;
}

void *wsp_shared_resize(wsp_shared *shared, void *ptr, size_t bytes, void *stream,
                        size_t alignment) {
    if (!shared || !ptr)
        return wsp_shared_alloc_with(shared, bytes, stream, alignment, 0, NULL);
    size_t old_bytes = 0;
    wspi_visit visit;
    if (wsp_shared_buffer_size(shared, ptr, &old_bytes) || !wspi_enter_address(shared, ptr, &visit))
        return NULL;
    bool in_lane =
        !shared->forked && !shared->captures &&
        (!wspi_device_has_streams(shared->device) || wspi_lane_serves(shared, visit.lane, stream));
    void *resized = in_lane ? wspi_pool_resize(visit.lane->pool, ptr, bytes, alignment) : NULL;
    wspi_lane_leave(shared, visit);
    if (resized || (in_lane && wsp_last_status() != WSP_E_OUT_OF_MEMORY))
        return resized;
    return move_buffer(shared, ptr, old_bytes, bytes, stream, alignment);
}
