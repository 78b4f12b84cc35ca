/* Step plans: the parts, and the state that they share.
 *
 *   history.c    the recent calls, bounded
 *   period.c     which stretch of them repeats
 *   tape.c       that stretch as a tape of slots
 *   layout.c     an address for each slot
 *   bind.c       that memory, taken from the heap and given back to it
 *   follow.c     serving calls from the tape, and leaving and rejoining it
 *   learn.c      when to do each of these
 *   plan_file.c  a tape as a file
 *
 * A tape is a circle. It can be followed with no memory: every slot is then diverted to the heap.
 *
 * What keeps a plan safe, whatever the program does: slots that are live at one position of the
 * tape never overlap (the verifier has checked), and the position never passes a live slot's free
 * without making the buffer a stray, which every later slot is checked against. All the rest is
 * guesswork that can only cost time or memory. */
#ifndef WSPI_LEARNER_H
#define WSPI_LEARNER_H

#include "pool/blocks.h"
#include "pool/learn.h"

#define WSPI_MAX_HISTORY ((size_t)1 << 19)
#define WSPI_MAX_TAPE (WSPI_MAX_HISTORY / 2)
#define WSPI_MAX_MARKS 128u
#define WSPI_PATIENCE 1024u /* see wsp_pool.patience */
#define WSPI_NOWHERE UINT32_MAX
#define WSPI_GRAM 4u /* this many sizes in a row say where on the tape the program is */

/* ---- History ---- */

typedef struct {
    size_t bytes;
    uint32_t age; /* free: calls since its alloc; alloc: 0 */
    uint8_t alignment_log;
} wspi_call;

typedef struct {
    uint64_t time;  /* wspi_now at the end of a step */
    uint32_t shape; /* a hash of the step's order of calls; 0 until it is needed */
} wspi_mark;

typedef struct {
    wspi_call *calls;
    size_t count, capacity;
    uint64_t start; /* wspi_now before calls[0] */
    wspi_mark marks[WSPI_MAX_MARKS];
    size_t mark_count;
} wspi_history;

/* Forgets what came before `time`, which is when the next call to be recorded was made. */
void wspi_history_skip(wspi_history *history, uint64_t time);
void wspi_history_mark(wspi_history *history, uint64_t time);

/* Forgets the oldest calls of a full history. */
void wspi_history_make_room(wspi_history *history);

/* A stretch of the history that stands for one turn of the program. */
typedef struct {
    size_t begin, length; /* in calls; length 0: nothing repeats */
    size_t coverage;      /* calls up to its end that repeat its order exactly; 0: only roughly */
    size_t first_mark, mark_count; /* the marks that end its steps */
    uint32_t shape;                /* the same wherever the circle is cut */
    uint64_t swing_bytes;          /* from the least to the most that is live */
    bool promising;                /* something in the history repeats, if not this much */
} wspi_pattern;

wspi_pattern wspi_find_marked_pattern(wspi_history *history);
wspi_pattern wspi_find_unmarked_pattern(const wspi_history *history, bool allow_rough);

/* ---- The tape ---- */

typedef struct {
    size_t bytes;       /* the largest request seen */
    size_t last_bytes;  /* the latest one that was seen with care */
    size_t usual_bytes; /* the latest one when the tape was made */
    uintptr_t diverted; /* the heap block that is live in its place, or 0 */
    uint32_t alloc_at;
    uint32_t free_at; /* WSPI_NOWHERE: it outlives the tape, and is always on the heap */
    uint32_t born;
    uint32_t departures; /* the learner's count when it was diverted */
    uint8_t alignment_log;
    bool varies;
} wspi_slot;

typedef struct {
    wspi_entry *entries; /* `length` of them, then WSPI_TAPE_END */
    wspi_slot *slots;
    uint64_t *grams; /* hash << 32 | the position of the last of those allocs; sorted */
    uint32_t length, slot_count, call_count;
    uint32_t period_calls, period_slots; /* of the pattern, which the tape may repeat */
    uint32_t low_at;                     /* the alloc before which the least is live */
    uint32_t longest_life;               /* in calls, of any buffer that is ever freed */
    uint32_t shape;
    uint64_t swing_bytes;    /* of the pattern */
    size_t saved_peak_bytes; /* of the run that saved it to a file */
    bool marked, exact, from_file;
} wspi_tape;

bool wspi_tape_create(wspi_tape *tape, size_t length, size_t slot_count);
void wspi_tape_destroy(wspi_tape *tape);

/* Works out the rest once the slots and the step ends are filled in. */
void wspi_tape_finish(wspi_tape *tape);

bool wspi_tape_from_pattern(wspi_tape *tape, const wspi_history *history,
                            const wspi_pattern *pattern);

/* The most that planned slots have live at once, with size_of giving each one's size. */
typedef size_t (*wspi_slot_size_fn)(const void *context, const wspi_slot *slot);
uint64_t wspi_tape_load(const wspi_tape *tape, wspi_slot_size_fn size_of, const void *context,
                        uint32_t *low_at);

uint32_t wspi_gram_hash(const size_t sizes[WSPI_GRAM]);

/* Builds `grams`, which only a program that leaves the tape needs. */
bool wspi_tape_index(wspi_tape *tape);

/* The first alloc from `at` on that ends a run of sizes with this hash, or WSPI_NOWHERE. */
uint32_t wspi_tape_find_gram(const wspi_tape *tape, uint32_t hash, uint32_t at);

static inline bool wspi_entry_is_call(const wspi_entry *entry) {
    return entry->slot < WSPI_TAPE_END;
}

static inline uint32_t wspi_tape_distance(const wspi_tape *tape, uint32_t from, uint32_t to) {
    return to >= from ? to - from : to + tape->length - from;
}

/* ---- The learner ---- */

/* A live buffer in the plan's memory that the position on the tape does not account for. */
typedef struct {
    uintptr_t address;
    size_t bytes;
    uint32_t born;
} wspi_stray;

typedef struct {
    uintptr_t address;
    size_t size;
    uint32_t block; /* while bound */
} wspi_segment;

typedef struct {
    uintptr_t address;
    uint32_t alloc_at, slot;
} wspi_place;

typedef struct {
    wspi_segment *segments; /* by address */
    size_t segment_count;
    wspi_place *places; /* by address, then position */
    size_t place_count;
    uintptr_t paged_start, paged_end; /* around the segments that lie in reservations */
    bool has_lasting;                 /* some large slot is left to the heap */
    size_t *limits;                   /* of each slot */
} wspi_layout;

typedef struct wspi_learner {
    /* Following (follow.c) */
    wspi_tape tape; /* length 0: none */
    uint32_t at;    /* the position, as of the history's end */
    uint32_t lost;  /* allocations in a row that found no slot */
    size_t lost_sizes[WSPI_GRAM];
    wspi_stray *strays; /* by address */
    size_t stray_count, stray_capacity;
    uint32_t departures, departures_at_adoption; /* misses in the order of calls */
    uint64_t misses, off_tape;                   /* off_tape: allocations that found no slot */
    uint64_t walked;                             /* positions that jumps have passed */
    wsp_miss last_miss;

    /* Memory (layout.c, bind.c) */
    wspi_layout layout; /* no segments: none */
    bool bound;         /* the layout's memory is the plan's */
    bool stale;         /* a new layout would be better */
    bool swollen;       /* some slot has become far larger than it was */
    bool may_bind;      /* the position has passed the low point */
    bool loaded;        /* the tape is from a file, and no request has matched it yet */
    bool settled;       /* there has been a plan for the whole peak, not just a loop within it */
    bool inherited_strays;
    size_t bound_bytes;  /* in large regions */
    uint64_t bound_time; /* bound_at, as wspi_now */
    unsigned lows_skipped, layout_debt, renewals;
    unsigned tidies; /* times still to give the heap's idle memory back */

    /* Looking (learn.c) */
    bool asleep;       /* not recording */
    bool recheck;      /* the last look came after a miss, so the next may see a new pattern */
    bool has_repeated; /* anything, ever */
    unsigned hope, spare_patience;
    unsigned churn;   /* tapes that came to nothing */
    unsigned changes; /* from one exact tape to another of about its length */
    uint32_t longest_period;
    size_t look_gap;
    uint64_t sleep_length;
    struct {
        uint64_t allocations, off_tape, misses, walked;
    } last_look;

    /* Times, as counts of allocations */
    uint64_t adopted_at, bound_at, departed_at, poor_since;
    uint64_t next_look, next_layout, next_renewal, tidy_at;

    /* For statistics and plan files */
    uint64_t heap_allocations, earlier_hits, plans_built;
    size_t first_sizes[WSPI_GRAM];

    wspi_history history;
} wspi_learner;

/* A smaller request is a hit, unless the program often strays and it is far smaller. */
static inline size_t wspi_slot_least(const wspi_learner *learner, const wspi_slot *slot) {
    /* A run begins with calls that no step has, and their buffers stay. */
    if (learner->tape.from_file && !slot->varies)
        return slot->bytes;
    bool irregular =
        !learner->tape.exact || learner->departures - learner->departures_at_adoption >= 8;
    return irregular && slot->usual_bytes >= 16 * WSPI_KIB && !learner->tape.from_file
               ? slot->usual_bytes / 32
               : 0;
}

/* Adds a call to the history. */
WSPI_INLINE void wspi_record(wspi_learner *learner, wspi_call call) {
    wspi_history *history = &learner->history;
    if (WSPI_UNLIKELY(history->count == history->capacity))
        wspi_history_make_room(history);
    if (WSPI_LIKELY(history->capacity))
        history->calls[history->count++] = call;
}

/* Makes room for this many calls in all, within the history's bound. */
void wspi_history_reserve(wspi_learner *learner, size_t calls);

/* Leaves the short path, and brings the history and `at` up to date. */
void wspi_follow_pause(wsp_pool *pool);
void wspi_follow_step(wsp_pool *pool);

/* Whether swollen slots with this load, and the lasting buffers, are well over the peak. */
static inline bool wspi_layout_crowds_heap(const wsp_pool *pool, uint64_t load) {
    size_t peak = wspi_recent_peak(pool);
    return pool->learner->swollen && load + pool->kind_bytes[WSPI_LASTING] > peak + peak / 12;
}

/* Schedules a look at how well the tape is doing. */
void wspi_learner_watch(wsp_pool *pool);

/* Replaces the tape, or drops it if `tape` is NULL. False, and no change, if memory ran out. */
bool wspi_learner_adopt(wsp_pool *pool, wspi_tape *tape);

/* Works out a layout in the memory that the heap can spare. */
bool wspi_layout_make(wsp_pool *pool, wspi_layout *layout);

/* Whether a block can become the plan's: it is not live, or will not be for long. */
bool wspi_block_can_be_planned(const wsp_pool *pool, const wspi_block *block);

/* Gives the slots memory, if that is possible and has been earned. */
void wspi_layout_bind(wsp_pool *pool);
bool wspi_layout_unbind(wsp_pool *pool);
void wspi_layout_destroy(wspi_layout *layout);
bool wspi_layout_is_affordable(const wsp_pool *pool);

/* Where a stray at `address` is, or would go. */
size_t wspi_stray_index(const wspi_learner *learner, uintptr_t address);

/* There must be room for it. */
void wspi_stray_add(wspi_learner *learner, wspi_stray stray);

#endif
