/* The insides of wsp_shared.
 *
 * A wsp_shared is a set of lanes on one account. A lane is a wsp_pool with a lock. On a device
 * with streams a lane belongs to a stream, whichever thread calls, so that a forward and a
 * backward thread share memory and one plan. Otherwise it belongs to a thread. Lanes change
 * hands, but they and their pools last as long as the wsp_shared.
 *
 * A thread remembers each lane that it uses in a claim. Once it has made many calls in a row on
 * a lane, the lock is biased to its claim, and costs two plain stores (lock.c).
 *
 * Locks are taken in this order: the list of all wsp_shared (threads.c), wsp_shared.mutex, lanes
 * from first to last, wsp_shared.range_lock. Only the holder of the mutex takes several lanes. */
#ifndef WSPI_SHARED_H
#define WSPI_SHARED_H

#include "platform/spin.h"
#include "platform/thread.h"
#include "pool/holds.h"

/* Keeps what one thread writes out of the cache lines of another. */
#define WSPI_LINE_BYTES 64

/* Not 0, which a NULL argument would match. */
#define WSPI_UNBIASED ((uintptr_t)1)

/* Other threads touch only `biased` and `busy`. */
typedef struct {
    atomic_uintptr_t biased; /* the wsp_shared, while the lane's lock is biased to this claim */
    atomic_bool busy;        /* the thread is inside the lane by that right */
    void *stream;
    wsp_pool *pool;
    struct wspi_lane *lane;
    uintptr_t serial; /* of the wsp_shared, which may be gone; 0 if the claim is unused */
} wspi_claim;

typedef struct wspi_lane {
    char before[WSPI_LINE_BYTES];
    wspi_spinlock lock;
    _Atomic(wspi_claim *) bias;
    const wspi_claim *last_user;
    unsigned streak, streak_needed; /* its calls in a row, and how many earn the bias */
    wsp_pool *pool;
    uint64_t calls_at_step, calls_at_sweep;
    uint64_t steps; /* its share of the count, so that threads do not contend for one */

    /* Changed under both the mutex and the lock. A vacant lane has no work queued. */
    void *stream;
    uintptr_t thread; /* 0: any */
    bool vacant;
    bool swept; /* at the last sweep it was idle, and gave up what it could */

    struct wspi_lane *next;
    char after[WSPI_LINE_BYTES];
} wspi_lane;

typedef struct {
    uintptr_t address;
    size_t bytes;
    wspi_lane *lane;
} wspi_range;

struct wsp_shared {
    wspi_account account; /* first, so that its hooks can find the rest */
    wsp_device *device;
    wsp_pool_options options;
    uintptr_t serial;
    wsp_shared *next;
    struct wspi_ledger *ledger; /* for inspect.c */
    atomic_bool tracking;       /* the ledger stays when its observer goes */

    /* Changed with everything locked. */
    wsp_graph *captures; /* the graphs being captured, newest first */
    size_t graph_count;  /* not yet released */
    bool forked;         /* the driver stayed with the parent */

    atomic_size_t sweep_bytes; /* the held bytes at which to look for idle lanes */

    wspi_mutex mutex;
    wspi_lane *lanes;
    size_t lane_count;
    unsigned arrivals; /* new threads and streams since the last sweep */
    size_t peak_live_bytes;
    uint64_t failures, steps;

    char apart[WSPI_LINE_BYTES];
    wspi_spinlock range_lock;
    wspi_range *ranges; /* by address */
    size_t range_count, range_capacity;
};

/* The loop's body needs the mutex, and the lane's lock to touch its pool. */
#define WSPI_EACH_LANE(lane, shared)                                                               \
    for (wspi_lane * (lane) = (shared)->lanes; (lane); (lane) = (lane)->next)

/* ---- lock.c ---- */

/* The claim that this thread used last. Never NULL. */
extern WSPI_FAST_THREAD_LOCAL wspi_claim *wspi_last_claim;
extern wspi_claim wspi_no_claim;
extern bool wspi_bias_works;

WSPI_INLINE void wspi_claim_leave(wspi_claim *claim) {
    atomic_store_explicit(&claim->busy, false, memory_order_release);
}

/* True, with the lane locked until wspi_claim_leave, if its lock is biased to this claim. */
WSPI_INLINE bool wspi_claim_enter(wspi_claim *claim, const wsp_shared *shared) {
    /* A device may be built on another wsp_shared, whose calls must leave `busy` alone. */
    if (WSPI_UNLIKELY(atomic_load_explicit(&claim->biased, memory_order_relaxed) !=
                      (uintptr_t)shared))
        return false;
    atomic_store_explicit(&claim->busy, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (WSPI_LIKELY(atomic_load_explicit(&claim->biased, memory_order_acquire) ==
                    (uintptr_t)shared))
        return true;
    wspi_claim_leave(claim);
    return false;
}

/* Its old lane may still point here. That lane's next user then clears a bias that is not its
 * own, which costs time but does no harm. */
static inline void wspi_claim_clear(wspi_claim *claim) {
    atomic_store_explicit(&claim->biased, WSPI_UNBIASED, memory_order_relaxed);
    claim->serial = 0;
    claim->lane = NULL;
}

void wspi_lane_lock(wspi_lane *lane);
static inline void wspi_lane_unlock(wspi_lane *lane) {
    wspi_spin_unlock(&lane->lock);
}

/* A locked lane, and how it was locked. */
typedef struct {
    wspi_lane *lane;
    wspi_claim *claim; /* or NULL */
} wspi_visit;

/* Locks a lane for an ordinary call: through this thread's claim on it, if `claim` is one. */
wspi_visit wspi_lane_enter(wsp_shared *shared, wspi_lane *lane, wspi_claim *claim);
void wspi_lane_leave(wsp_shared *shared, wspi_visit visit);

/* The mutex and every lane. */
void wspi_shared_lock(wsp_shared *shared);
void wspi_shared_unlock(wsp_shared *shared);

/* ---- threads.c: claims, threads that exit, and fork ---- */

#define WSPI_CLAIMS 16

/* Gives `shared` its serial, and tells it of thread exits and forks until it is withdrawn. */
wsp_status wspi_shared_enrol(wsp_shared *shared);
void wspi_shared_withdraw(wsp_shared *shared);

/* This thread's WSPI_CLAIMS claims, or NULL if it has never allocated. */
wspi_claim *wspi_thread_claims(void);

/* A claim to fill in, unused or the oldest. NULL if memory ran out. */
wspi_claim *wspi_new_claim(void);

/* ---- lanes.c: which lane serves a call ---- */

void wspi_ranges_start(wsp_shared *shared);

/* Makes room for the ranges that the requests now under way may add. */
bool wspi_ranges_prepare(wsp_shared *shared);

/* Locks the lane for this thread's requests on `stream`. */
wsp_status wspi_enter_stream(wsp_shared *shared, void *stream, wspi_visit *visit);

/* Locks the lane whose memory is around `ptr`. False if none is. Never allocates. */
bool wspi_enter_address(wsp_shared *shared, const void *ptr, wspi_visit *visit);

/* Sets the message for a pointer that is not a live buffer. */
wsp_status wspi_shared_unknown(const wsp_shared *shared, const void *ptr);

/* Whether the lane serves this thread's requests on `stream`. */
bool wspi_lane_serves(const wsp_shared *shared, const wspi_lane *lane, void *stream);

/* Finds, adopts or makes that lane. Needs the mutex, and no lane. */
wsp_status wspi_lane_for_stream(wsp_shared *shared, void *stream, wspi_lane **out);

/* Adds a vacant lane. Needs the mutex, and no lane. */
wsp_status wspi_lane_create(wsp_shared *shared, wspi_lane **out);
void wspi_lane_assign(wsp_shared *shared, wspi_lane *lane, void *stream);
void wspi_lane_vacate(wspi_lane *lane);

static inline uint64_t wspi_lane_calls(const wspi_lane *lane) {
    return lane->pool->allocations + lane->pool->frees;
}

static inline bool wspi_lane_has_memory(const wspi_lane *lane) {
    return lane->pool->held_bytes || wspi_holds_any(lane->pool);
}

/* ---- reclaim.c: memory that lanes are not using ---- */

/* Hands idle memory back until at most `keep_bytes` is held. Needs everything locked. */
wsp_status wspi_shared_reclaim(wsp_shared *shared, size_t keep_bytes);

/* Takes the idle memory of lanes with no calls since the last sweep. Needs everything locked. */
void wspi_shared_sweep(wsp_shared *shared);

/* ---- shared.c ---- */

/* Needs everything locked. */
void wspi_shared_totals(wsp_shared *shared, wsp_stats *stats);

/* ---- inspect.c ---- */

/* For each new lane, before it joins the list. */
wsp_status wspi_shared_inspect_lane(wsp_shared *shared, wsp_pool *pool);

/* These two need no lock held. */
wsp_status wspi_shared_track(wsp_shared *shared);
void wspi_shared_inspect_step(wsp_shared *shared);

/* Adds the names of the live buffers to the last error. Needs everything locked. */
void wspi_shared_name_leaks(wsp_shared *shared);
void wspi_shared_inspect_destroy(wsp_shared *shared);

/* ---- graph.c ---- */

/* Which of these captures, if any, takes the work that this thread queues on `stream`. */
wsp_graph *wspi_graph_on_stream(wsp_graph *captures, wsp_device *device, void *stream);

/* During a capture, lets a locked lane whose stream has been drawn into it serve the graph. */
wsp_status wspi_lane_join_capture(wsp_shared *shared, wspi_lane *lane);

#endif
