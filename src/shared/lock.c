/* A lane's lock: a spin lock that can be biased to one thread.
 *
 * An atomic exchange costs more than a whole planned allocation, so a thread that has a lane to
 * itself skips it. It sets its claim's `busy`, then checks that the claim is still biased. Any
 * other thread takes the spin lock, clears the bias, runs a barrier on all threads, and waits for
 * `busy` to clear. The barrier makes sure that one of the two sees the other's store.
 *
 * That takes microseconds, so the bias is earned by a run of calls, which doubles each time the
 * bias is taken away. A lane that threads really share stays an ordinary spin lock. */
#include "shared/shared.h"

#define LONGEST_STREAK 16384u

wspi_claim wspi_no_claim = {.biased = WSPI_UNBIASED};
WSPI_FAST_THREAD_LOCAL wspi_claim *wspi_last_claim = &wspi_no_claim;
bool wspi_bias_works;

static WSPI_NOINLINE void revoke_bias(wspi_lane *lane, wspi_claim *claim) {
    atomic_store(&claim->biased, WSPI_UNBIASED);
    if ((uintptr_t)claim - (uintptr_t)wspi_thread_claims() >= WSPI_CLAIMS * sizeof *claim) {
        wspi_barrier_everywhere();
        for (unsigned attempt = 0; atomic_load(&claim->busy); attempt++)
            wspi_back_off(attempt);
        lane->streak = 0;
        if (lane->streak_needed < LONGEST_STREAK)
            lane->streak_needed *= 2;
    }
    /* Last, because the claim's thread may then exit and free it. */
    atomic_store_explicit(&lane->bias, NULL, memory_order_release);
}

void wspi_lane_lock(wspi_lane *lane) {
    wspi_spin_lock(&lane->lock);
    wspi_claim *claim = atomic_load_explicit(&lane->bias, memory_order_relaxed);
    if (WSPI_UNLIKELY(claim))
        revoke_bias(lane, claim);
}

wspi_visit wspi_lane_enter(wsp_shared *shared, wspi_lane *lane, wspi_claim *claim) {
    if (!claim || !wspi_claim_enter(claim, shared)) {
        wspi_lane_lock(lane);
        if (lane->last_user != claim)
            lane->streak = 0;
        lane->last_user = claim;
    }
    return (wspi_visit){lane, claim};
}

void wspi_lane_leave(wsp_shared *shared, wspi_visit visit) {
    wspi_lane *lane = visit.lane;
    wspi_claim *claim = visit.claim;
    if (claim && atomic_load_explicit(&claim->busy, memory_order_relaxed)) {
        wspi_claim_leave(claim);
        return;
    }
    /* A call through a nested device may have given the claim to another lane meanwhile. */
    if (claim && claim->lane == lane && ++lane->streak >= lane->streak_needed && wspi_bias_works &&
        !shared->captures && !shared->forked && wspi_lane_serves(shared, lane, claim->stream)) {
        atomic_store_explicit(&lane->bias, claim, memory_order_relaxed);
        atomic_store_explicit(&claim->biased, (uintptr_t)shared, memory_order_relaxed);
    }
    wspi_lane_unlock(lane);
}

void wspi_shared_lock(wsp_shared *shared) {
    wspi_mutex_lock(&shared->mutex);
    WSPI_EACH_LANE(lane, shared)
        wspi_lane_lock(lane);
}

void wspi_shared_unlock(wsp_shared *shared) {
    WSPI_EACH_LANE(lane, shared)
        wspi_lane_unlock(lane);
    wspi_mutex_unlock(&shared->mutex);
}
