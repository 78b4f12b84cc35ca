/* wsp_shared: the calls on the pool as a whole. */
#include "shared/shared.h"

#include <stdlib.h>

static void discard_shared(wsp_shared *shared) {
    wspi_shared_withdraw(shared);
    while (shared->lanes) {
        wspi_lane *lane = shared->lanes;
        shared->lanes = lane->next;
        wspi_pool_discard(lane->pool);
        free(lane);
    }
    wspi_shared_inspect_destroy(shared);
    wsp_device_close(shared->device);
    wspi_mutex_destroy(&shared->mutex);
    free(shared->ranges);
    free(shared);
}

/* Made at once, so that bad options fail here. Without streams it stays vacant, and the reserve
 * goes to the first thread that allocates. */
static wsp_status create_first_lane(wsp_shared *shared) {
    wspi_lane *lane = NULL;
    wsp_status status = wspi_lane_create(shared, &lane);
    if (status || !shared->options.reserve_bytes)
        return status;
    if (wspi_device_has_streams(shared->device))
        wspi_lane_assign(shared, lane, shared->options.stream);
    return wsp_reserve(lane->pool, shared->options.reserve_bytes);
}

wsp_status wsp_shared_create(wsp_device *device, const wsp_pool_options *options,
                             wsp_shared **out) {
    if (out)
        *out = NULL;
    if (!device || !out)
        return WSPI_NULL_ARGUMENT(out ? "device" : "out");
    wsp_shared *shared = wspi_calloc(1, sizeof *shared);
    if (!shared)
        return WSP_E_OUT_OF_MEMORY;
    shared->device = wspi_device_retain(device);
    wspi_mutex_init(&shared->mutex);
    wspi_ranges_start(shared);
    wsp_status status =
        wspi_struct_in(&shared->options, sizeof shared->options, options, "wsp_pool_options");
    atomic_store(&shared->account.limit_bytes, shared->options.limit_bytes);
    if (!status)
        status = wspi_device_usable(device);
    if (!status)
        status = create_first_lane(shared);
    if (!status)
        status = wspi_shared_enrol(shared);
    if (status)
        discard_shared(shared);
    else
        *out = shared;
    return status;
}

static wsp_status prepare_to_destroy(wsp_shared *shared) {
    wsp_stats stats;
    wspi_shared_totals(shared, &stats);
    if (shared->graph_count)
        return WSPI_FAIL(WSP_E_IN_USE, "cannot destroy the pool on %s: graphs not released: %zu",
                         shared->device->name, shared->graph_count);
    if (!stats.live_buffers)
        return wspi_shared_reclaim(shared, 0);
    wsp_set_error(WSP_E_IN_USE, "cannot destroy the pool on %s: %llu %s still live (%s)",
                  shared->device->name, (unsigned long long)stats.live_buffers,
                  stats.live_buffers == 1 ? "buffer is" : "buffers are",
                  wspi_size_text(stats.live_bytes).text);
    wspi_shared_name_leaks(shared);
    return WSP_E_IN_USE;
}

wsp_status wsp_shared_destroy(wsp_shared *shared) {
    if (!shared)
        return WSP_OK;
    wspi_shared_lock(shared);
    wsp_status status = prepare_to_destroy(shared);
    wspi_shared_unlock(shared);
    if (!status)
        discard_shared(shared);
    return status;
}

/* Only lanes that this thread has used: another thread may be halfway through a loop of its
 * own, and a lane that gets no marks finds its period anyway. */
wsp_status wsp_shared_step(wsp_shared *shared) {
    if (!shared)
        return WSPI_NULL_ARGUMENT("shared");
    wspi_claim *claims = wspi_thread_claims();
    bool counted = false, observed = true;
    for (size_t i = 0; claims && i < WSPI_CLAIMS; i++) {
        if (claims[i].serial != shared->serial)
            continue;
        wspi_lane *lane = claims[i].lane;
        wspi_visit visit = wspi_lane_enter(shared, lane, &claims[i]);
        if (wspi_lane_serves(shared, lane, claims[i].stream) &&
            lane->calls_at_step != wspi_lane_calls(lane)) {
            lane->calls_at_step = wspi_lane_calls(lane);
            wsp_step(lane->pool);
        }
        lane->steps += !counted;
        counted = true;
        observed = shared->ledger != NULL;
        wspi_lane_leave(shared, visit);
    }
    if (observed)
        wspi_shared_inspect_step(shared);
    if (!counted) {
        wspi_mutex_lock(&shared->mutex);
        shared->steps++;
        wspi_mutex_unlock(&shared->mutex);
    }
    return WSP_OK;
}

wsp_status wsp_shared_trim(wsp_shared *shared, size_t keep_bytes) {
    if (!shared)
        return WSPI_NULL_ARGUMENT("shared");
    wspi_shared_lock(shared);
    wsp_status status = wspi_shared_reclaim(shared, keep_bytes);
    atomic_store(&shared->sweep_bytes, 0);
    wspi_shared_unlock(shared);
    return status;
}

wsp_status wsp_shared_set_limit(wsp_shared *shared, size_t limit_bytes) {
    if (!shared)
        return WSPI_NULL_ARGUMENT("shared");
    wspi_shared_lock(shared);
    wsp_status status = limit_bytes ? wspi_shared_reclaim(shared, limit_bytes) : WSP_OK;
    size_t held = atomic_load(&shared->account.held_bytes);
    if (!status && limit_bytes && held > limit_bytes)
        status = WSPI_FAIL(WSP_E_IN_USE, "cannot limit the pool on %s to %s: live buffers pin %s",
                           shared->device->name, wspi_size_text(limit_bytes).text,
                           wspi_size_text(held).text);
    if (!status)
        atomic_store(&shared->account.limit_bytes, limit_bytes);
    wspi_shared_unlock(shared);
    return status;
}

static wspi_lane *busiest_lane(const wsp_shared *shared) {
    wspi_lane *busiest = shared->lanes;
    WSPI_EACH_LANE(lane, shared)
        if (lane->pool->allocations > busiest->pool->allocations)
            busiest = lane;
    return busiest;
}

static void add_lane_stats(wsp_stats *total, const wsp_stats *lane) {
    total->live_bytes += lane->live_bytes;
    total->peak_live_bytes += lane->peak_live_bytes;
    total->bookkeeping_bytes += lane->bookkeeping_bytes + sizeof(wspi_lane);
    total->live_buffers += lane->live_buffers;
    total->allocations += lane->allocations;
    total->hits += lane->hits;
    total->misses += lane->misses;
    total->device_allocs += lane->device_allocs;
    total->device_frees += lane->device_frees;
    total->plan_hits += lane->plan_hits;
    total->plans_built += lane->plans_built;
    total->lower_bound_bytes += lane->lower_bound_bytes;
    total->plan_active |= lane->plan_active;
    if (lane->largest_free_bytes > total->largest_free_bytes)
        total->largest_free_bytes = lane->largest_free_bytes;
}

/* One counter of live bytes would make threads contend on every call. So the peak is the sum of
 * the lanes' peaks: exact for one lane, and never too low for several. */
void wspi_shared_totals(wsp_shared *shared, wsp_stats *stats) {
    *stats = (wsp_stats){
        .struct_size = sizeof *stats,
        .held_bytes = atomic_load(&shared->account.held_bytes),
        .peak_held_bytes = atomic_load(&shared->account.peak_held_bytes),
        .limit_bytes = atomic_load(&shared->account.limit_bytes),
        .bookkeeping_bytes = sizeof *shared + shared->range_capacity * sizeof *shared->ranges,
        .failures = shared->failures,
        .steps = shared->steps,
    };
    const wspi_lane *busiest = busiest_lane(shared);
    WSPI_EACH_LANE(lane, shared) {
        wsp_stats part = {.struct_size = sizeof part};
        wsp_pool_stats(lane->pool, &part);
        add_lane_stats(stats, &part);
        stats->steps += lane->steps;
        if (lane == busiest)
            stats->last_miss = part.last_miss;
    }
    size_t peak = wspi_min(stats->peak_live_bytes, stats->peak_held_bytes);
    stats->peak_live_bytes = shared->peak_live_bytes = wspi_max(shared->peak_live_bytes, peak);
    stats->lower_bound_bytes = wspi_min(stats->lower_bound_bytes, stats->peak_live_bytes);
}

wsp_status wsp_shared_stats(wsp_shared *shared, wsp_stats *stats) {
    if (!shared)
        return WSPI_NULL_ARGUMENT("shared");
    wsp_stats totals;
    wspi_shared_lock(shared);
    wspi_shared_totals(shared, &totals);
    wspi_shared_unlock(shared);
    return wspi_struct_out(stats, &totals, sizeof totals, "wsp_stats");
}

wsp_device *wsp_shared_device(const wsp_shared *shared) {
    return shared ? shared->device : NULL;
}

wsp_status wsp_shared_save_plan(wsp_shared *shared, const char *path) {
    if (!shared || !path)
        return WSPI_NULL_ARGUMENT(shared ? "path" : "shared");
    wspi_shared_lock(shared);
    wsp_status status = wsp_save_plan(busiest_lane(shared)->pool, path);
    wspi_shared_unlock(shared);
    return status;
}

wsp_status wsp_shared_load_plan(wsp_shared *shared, const char *path, void *stream) {
    if (!shared || !path)
        return WSPI_NULL_ARGUMENT(shared ? "path" : "shared");
    wspi_visit visit;
    wsp_status status = wspi_enter_stream(shared, stream, &visit);
    if (status)
        return status;
    status = wsp_load_plan(visit.lane->pool, path);
    wspi_lane_leave(shared, visit);
    return status;
}
