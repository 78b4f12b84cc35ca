/* Finds the lane for a stream or for an address, and makes lanes. */
#include "shared/shared.h"

#include <stdlib.h>
#include <string.h>

#define ARRIVALS_PER_SWEEP 4
#define SPARE_RANGES 64
#define FIRST_STREAK 64

/* Up to this many, a swept lane stays with its owner. A program that cycles through a fixed set
 * of streams then stops looking new, and stops causing sweeps. */
#define LANES_KEPT 128

/* ---- By address ---- */

/* How many ranges start at or before `address`. */
static size_t ranges_up_to(const wsp_shared *shared, uintptr_t address) {
    size_t low = 0, high = shared->range_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (shared->ranges[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static wsp_status add_range(wspi_account *account, wsp_pool *pool, uintptr_t address,
                            size_t bytes) {
    wsp_shared *shared = (wsp_shared *)account;
    wspi_spin_lock(&shared->range_lock);
    bool fits = wspi_grow(&shared->ranges, &shared->range_capacity, shared->range_count + 1,
                          sizeof *shared->ranges);
    if (fits) {
        size_t i = ranges_up_to(shared, address);
        wspi_range *range = &shared->ranges[i];
        memmove(range + 1, range, (shared->range_count++ - i) * sizeof *range);
        *range = (wspi_range){address, bytes, pool->owner};
    }
    wspi_spin_unlock(&shared->range_lock);
    return fits ? WSP_OK : WSP_E_OUT_OF_MEMORY;
}

static void remove_range(wspi_account *account, wsp_pool *pool, uintptr_t address) {
    wsp_shared *shared = (wsp_shared *)account;
    wspi_spin_lock(&shared->range_lock);
    /* The device may already have given the same address to another lane. */
    size_t i = ranges_up_to(shared, address);
    while (i && shared->ranges[i - 1].lane != pool->owner)
        i--;
    if (i)
        memmove(&shared->ranges[i - 1], &shared->ranges[i],
                (shared->range_count-- - i) * sizeof *shared->ranges);
    wspi_spin_unlock(&shared->range_lock);
}

bool wspi_ranges_prepare(wsp_shared *shared) {
    wspi_spin_lock(&shared->range_lock);
    bool fits = wspi_grow(&shared->ranges, &shared->range_capacity,
                          shared->range_count + SPARE_RANGES, sizeof *shared->ranges);
    wspi_spin_unlock(&shared->range_lock);
    return fits;
}

void wspi_ranges_start(wsp_shared *shared) {
    shared->account.region_added = add_range;
    shared->account.region_removed = remove_range;
}

static wspi_claim *claim_for_lane(const wsp_shared *shared, const wspi_lane *lane) {
    wspi_claim *claims = wspi_thread_claims();
    for (size_t i = 0; claims && i < WSPI_CLAIMS; i++)
        if (claims[i].lane == lane && claims[i].serial == shared->serial)
            return &claims[i];
    return NULL;
}

bool wspi_enter_address(wsp_shared *shared, const void *ptr, wspi_visit *visit) {
    wspi_lane *lane = NULL;
    wspi_spin_lock(&shared->range_lock);
    size_t i = ranges_up_to(shared, (uintptr_t)ptr);
    if (i && (uintptr_t)ptr - shared->ranges[i - 1].address < shared->ranges[i - 1].bytes)
        lane = shared->ranges[i - 1].lane;
    wspi_spin_unlock(&shared->range_lock);
    if (!lane)
        return false;
    wspi_claim *claim = claim_for_lane(shared, lane);
    if (claim)
        wspi_last_claim = claim;
    *visit = wspi_lane_enter(shared, lane, claim);
    return true;
}

wsp_status wspi_shared_unknown(const wsp_shared *shared, const void *ptr) {
    return WSPI_FAIL(WSP_E_UNKNOWN_POINTER, "%p is not a live buffer of this pool on %s", ptr,
                     shared->device->name);
}

/* ---- By stream ---- */

static void *lane_stream(const wsp_shared *shared, void *stream) {
    return wspi_device_has_streams(shared->device) ? stream : NULL;
}

static uintptr_t lane_thread(const wsp_shared *shared, void *stream) {
    return wspi_device_has_streams(shared->device) ? wspi_stream_thread(shared->device, stream)
                                                   : wspi_thread_id();
}

bool wspi_lane_serves(const wsp_shared *shared, const wspi_lane *lane, void *stream) {
    return !lane->vacant && lane->stream == lane_stream(shared, stream) &&
           (!lane->thread || lane->thread == wspi_thread_id());
}

void wspi_lane_assign(wsp_shared *shared, wspi_lane *lane, void *stream) {
    lane->stream = lane->pool->options.stream = lane_stream(shared, stream);
    lane->thread = lane_thread(shared, stream);
    lane->vacant = lane->swept = false;
    lane->streak_needed = FIRST_STREAK;
    lane->calls_at_sweep = UINT64_MAX;
}

void wspi_lane_vacate(wspi_lane *lane) {
    lane->stream = lane->pool->options.stream = NULL;
    lane->thread = 0;
    lane->vacant = true;
}

wsp_status wspi_lane_create(wsp_shared *shared, wspi_lane **out) {
    wspi_lane *lane = wspi_calloc(1, sizeof *lane);
    if (!lane)
        return WSP_E_OUT_OF_MEMORY;
    wsp_pool_options options = {.struct_size = sizeof options, .flags = shared->options.flags};
    wsp_status status =
        wspi_pool_create(shared->device, &options, &shared->account, lane, &lane->pool);
    if (!status && (status = wspi_shared_inspect_lane(shared, lane->pool)))
        wspi_pool_discard(lane->pool);
    if (status) {
        free(lane);
        return status;
    }
    lane->pool->keeps_memory = shared->captures != NULL;
    lane->vacant = true;
    lane->next = shared->lanes;
    shared->lanes = *out = lane;
    shared->lane_count++;
    return WSP_OK;
}

/* Needs everything locked. Of the vacant lanes, the one with most memory is the warmest. */
static wspi_lane *lane_to_adopt(wsp_shared *shared, void *stream) {
    wspi_lane *best = NULL;
    WSPI_EACH_LANE(lane, shared)
        if (lane->vacant && (!best || lane->pool->held_bytes > best->pool->held_bytes))
            best = lane;
    if (best)
        return best;
    /* A sweep waits for the device, which would ruin a capture that was not announced. */
    if (++shared->arrivals >= ARRIVALS_PER_SWEEP &&
        !wspi_device_is_capturing(shared->device, stream))
        wspi_shared_sweep(shared);
    if (shared->lane_count < LANES_KEPT)
        return NULL;
    WSPI_EACH_LANE(lane, shared)
        if (lane->swept && !wspi_lane_has_memory(lane))
            best = lane;
    return best;
}

wsp_status wspi_lane_for_stream(wsp_shared *shared, void *stream, wspi_lane **out) {
    WSPI_EACH_LANE(lane, shared) {
        if (wspi_lane_serves(shared, lane, stream)) {
            *out = lane;
            return WSP_OK;
        }
    }
    WSPI_EACH_LANE(lane, shared)
        wspi_lane_lock(lane);
    *out = lane_to_adopt(shared, stream);
    if (*out)
        wspi_lane_assign(shared, *out, stream);
    WSPI_EACH_LANE(lane, shared)
        wspi_lane_unlock(lane);
    if (*out)
        return WSP_OK;
    wsp_status status = wspi_lane_create(shared, out);
    if (!status)
        wspi_lane_assign(shared, *out, stream);
    return status;
}

static wspi_claim *claim_for_stream(const wsp_shared *shared, const void *stream) {
    wspi_claim *claims = wspi_thread_claims();
    if (wspi_last_claim->serial == shared->serial && wspi_last_claim->stream == stream)
        return wspi_last_claim;
    for (size_t i = 0; claims && i < WSPI_CLAIMS; i++)
        if (claims[i].serial == shared->serial && claims[i].stream == stream)
            return &claims[i];
    return NULL;
}

static WSPI_NOINLINE wsp_status enter_unclaimed(wsp_shared *shared, void *stream, wspi_claim *claim,
                                                wspi_visit *visit) {
    if (!claim)
        claim = wspi_new_claim();
    if (!claim)
        return WSP_E_OUT_OF_MEMORY;
    wspi_lane *lane = NULL;
    wspi_mutex_lock(&shared->mutex);
    wsp_status status = wspi_lane_for_stream(shared, stream, &lane);
    if (!status) {
        /* A claim from before the lane changed hands. */
        wspi_claim *stale = claim_for_lane(shared, lane);
        if (stale)
            wspi_claim_clear(stale);
        wspi_claim_clear(claim);
        claim->stream = stream;
        claim->pool = lane->pool;
        claim->lane = lane;
        claim->serial = shared->serial;
        wspi_last_claim = claim;
        *visit = wspi_lane_enter(shared, lane, claim);
    }
    wspi_mutex_unlock(&shared->mutex);
    return status;
}

wsp_status wspi_enter_stream(wsp_shared *shared, void *stream, wspi_visit *visit) {
    stream = lane_stream(shared, stream);
    wspi_claim *claim = claim_for_stream(shared, stream);
    if (claim) {
        wspi_last_claim = claim;
        *visit = wspi_lane_enter(shared, claim->lane, claim);
        if (WSPI_LIKELY(wspi_lane_serves(shared, claim->lane, stream)))
            return WSP_OK;
        wspi_lane_leave(shared, *visit);
    }
    return enter_unclaimed(shared, stream, claim, visit);
}
