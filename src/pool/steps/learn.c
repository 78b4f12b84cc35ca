/* Decides when to look for a pattern, which one to follow, and when to stop trying.
 *
 * A tape that the program follows exactly is never looked at again. Otherwise looks come further
 * and further apart, and a program that shows no pattern is left alone for ever longer spells,
 * during which nothing is recorded. */
#include "pool/regions.h"
#include "pool/steps/learner.h"

#include <stdlib.h>

#define FIRST_LOOK 16u
#define YOUTH 32768u /* allocations during which a pattern is worth looking hard for */

wsp_status wspi_learner_create(wsp_pool *pool) {
    wspi_learner *learner = pool->learner = wspi_calloc(1, sizeof *learner);
    if (!learner)
        return WSP_E_OUT_OF_MEMORY;
    learner->next_look = FIRST_LOOK;
    learner->hope = 3;
    pool->patience = WSPI_PATIENCE;
    wspi_history_mark(&learner->history, 0);
    return WSP_OK;
}

void wspi_learner_destroy(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    if (!learner)
        return;
    wspi_tape_destroy(&learner->tape);
    wspi_layout_destroy(&learner->layout);
    free(learner->strays);
    free(learner->history.calls);
    free(learner);
}

bool wspi_learner_has_tape(const wsp_pool *pool) {
    return pool->learner && pool->learner->tape.length;
}

bool wspi_learner_records(const wsp_pool *pool) {
    return pool->learner && !pool->learner->asleep;
}

size_t wspi_learner_period(const wsp_pool *pool) {
    return pool->learner ? pool->learner->tape.period_slots : 0;
}

static uint64_t plan_hits(const wsp_pool *pool) {
    const wspi_learner *learner = pool->learner;
    return learner->earlier_hits + (learner->tape.length ? pool->allocations - learner->adopted_at -
                                                               learner->heap_allocations
                                                         : 0);
}

static void note_look(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    learner->last_look.allocations = pool->allocations;
    learner->last_look.off_tape = learner->off_tape;
    learner->last_look.misses = learner->misses;
    learner->last_look.walked = learner->walked;
}

void wspi_learner_watch(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    note_look(pool);
    learner->next_look = pool->allocations + wspi_max(learner->tape.period_slots / 2, FIRST_LOOK);
    if (learner->next_look < pool->next_tick)
        pool->next_tick = learner->next_look;
}

static void wake(wsp_pool *pool) {
    pool->learner->asleep = false;
    pool->learner->hope = 1;
    wspi_history_skip(&pool->learner->history, wspi_now(pool));
    pool->learner->next_look = pool->allocations + FIRST_LOOK;
}

bool wspi_learner_adopt(wsp_pool *pool, wspi_tape *tape) {
    wspi_learner *learner = pool->learner;
    if (!wspi_layout_unbind(pool))
        return false;
    learner->earlier_hits = plan_hits(pool);
    /* What was spent on the layers of a step is not held against the step. */
    if (tape && tape->period_slots / 2 > learner->longest_period) {
        learner->longest_period = tape->period_slots;
        learner->layout_debt = learner->renewals = 0;
        learner->next_layout = pool->allocations;
    }
    wspi_tape_destroy(&learner->tape);
    wspi_layout_destroy(&learner->layout);
    if (tape)
        learner->tape = *tape;
    if (tape && learner->asleep)
        wake(pool);
    /* A long step gets all its room now: untouched it costs nothing, and moving it is a pause. */
    if (tape)
        wspi_history_reserve(learner, tape->period_calls < 512 ? 16 * (size_t)tape->period_calls
                                                               : WSPI_MAX_HISTORY);
    learner->adopted_at = pool->allocations;
    learner->departures_at_adoption = learner->departures;
    learner->heap_allocations = learner->poor_since = learner->look_gap = 0;
    learner->at = learner->lost = learner->tidies = 0;
    pool->splits_blocks = true;
    learner->stale = learner->may_bind = learner->loaded = false;
    wspi_learner_watch(pool);
    wspi_pool_refresh(pool);
    return true;
}

/* Tells the slots that are live across the tape's start which heap blocks stand in for them. */
static void match_live_blocks(wsp_pool *pool) {
    wspi_tape *tape = &pool->learner->tape;
    uint32_t now = (uint32_t)wspi_now(pool);
    for (size_t i = 1; i < pool->heap.capacity; i++) {
        wspi_block *block = &pool->heap.blocks[i];
        if (block->state != WSPI_LIVE || now - block->born > tape->longest_life)
            continue;
        size_t low = 0, high = tape->slot_count;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (0 - tape->slots[middle].born > now - block->born)
                low = middle + 1;
            else
                high = middle;
        }
        wspi_slot *slot = &tape->slots[low];
        if (low < tape->slot_count && slot->born + now == block->born &&
            slot->free_at < slot->alloc_at) {
            slot->diverted = block->address;
            slot->departures = pool->learner->departures;
            block->slot = (uint32_t)low;
        }
    }
    for (uint32_t i = 0; i < tape->slot_count; i++)
        tape->slots[i].born += now;
}

static bool follow_pattern(wsp_pool *pool, const wspi_pattern *pattern) {
    wspi_learner *learner = pool->learner;
    wspi_tape tape;
    if (!wspi_tape_from_pattern(&tape, &learner->history, pattern))
        return false;
    tape.swing_bytes = pattern->swing_bytes;
    bool change = learner->tape.exact && pattern->length / 4 < learner->tape.period_calls;
    learner->changes = change ? learner->changes + (learner->changes < 6) : 0;
    if (!wspi_learner_adopt(pool, &tape)) {
        wspi_tape_destroy(&tape);
        return false;
    }
    if (tape.exact) {
        match_live_blocks(pool);
    } else if (!tape.marked) {
        /* The program is some way into its step: about as far as it is past the pattern. */
        learner->at =
            (uint32_t)((learner->history.count - pattern->begin) % pattern->length % tape.length);
    }
    return true;
}

static uint64_t swing_of(const wspi_history *history, const wspi_pattern *pattern) {
    int64_t live = 0, least = 0, most = 0;
    for (size_t i = 0; i < pattern->length; i++) {
        const wspi_call *call = &history->calls[pattern->begin + i];
        live += call->age ? -(int64_t)call->bytes : (int64_t)call->bytes;
        least = live < least ? live : least;
        most = live > most ? live : most;
    }
    return (uint64_t)(most - least);
}

static bool is_better(const wsp_pool *pool, const wspi_pattern *pattern, bool poor) {
    const wspi_learner *learner = pool->learner;
    const wspi_tape *tape = &learner->tape;
    if (!tape->length || (pattern->mark_count && !tape->marked))
        return true;
    /* Evaluation between spells of training needs less memory, and is not worth the plan. */
    bool lighter = pattern->swing_bytes < tape->swing_bytes - tape->swing_bytes / 4;
    if (!pattern->coverage)
        return poor && !lighter && !tape->exact;
    /* Steps in a random order repeat now and then, so each change of mind needs more proof. */
    if (pattern->length > tape->period_calls &&
        pattern->coverage / pattern->length < 2 + learner->changes)
        return false;
    size_t turns = lighter ? 8 : !tape->exact && learner->recheck ? 4 : 2;
    if (poor && !lighter)
        return pattern->shape != tape->shape ||
               learner->poor_since < pool->allocations - 2 * (uint64_t)tape->period_slots;
    return (pattern->shape != tape->shape || !tape->exact) &&
           (pattern->coverage >= wspi_min(turns * tape->period_calls, WSPI_MAX_HISTORY / 2) ||
            pattern->coverage / pattern->length * pattern->mark_count >= WSPI_MAX_MARKS / 2);
}

static void fall_asleep(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    wspi_history *history = &learner->history;
    if (learner->tape.length && !wspi_learner_adopt(pool, NULL))
        return;
    learner->sleep_length =
        wspi_max(8 * history->count, wspi_min(2 * (size_t)learner->sleep_length, 32 * WSPI_MIB));
    learner->next_look = pool->allocations + learner->sleep_length;
    learner->asleep = pool->splits_blocks = true;
    pool->patience = 0;
    free(history->calls);
    history->calls = NULL;
    history->capacity = 0;
    wspi_history_skip(history, UINT64_MAX);
    wspi_pool_refresh(pool);
}

/* Whether the program has been marking its steps lately. */
static bool uses_marks(const wsp_pool *pool) {
    const wspi_history *history = &pool->learner->history;
    if (!pool->steps || !history->mark_count)
        return false;
    const wspi_mark *last = &history->marks[history->mark_count - 1];
    uint64_t step = history->mark_count > 1 ? last->time - last[-1].time : 0;
    return wspi_now(pool) - last->time <= 4 * step + YOUTH && step <= WSPI_MAX_TAPE * 3 / 4;
}

/* Whether the tape has served badly since the last look. */
static bool judge_tape(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    const wspi_tape *tape = &learner->tape;
    uint64_t seen = pool->allocations - learner->last_look.allocations;
    uint64_t lost = learner->off_tape - learner->last_look.off_tape +
                    2 * (learner->misses - learner->last_look.misses);
    bool poor = tape->length && (lost > seen / (tape->exact || tape->marked ? 2 : 4) ||
                                 learner->walked - learner->last_look.walked > 16 * seen);
    if (!poor)
        learner->poor_since = 0;
    else if (!learner->poor_since)
        learner->poor_since = pool->allocations;
    if (tape->length && !poor && seen >= tape->period_slots)
        learner->churn = 0;
    learner->recheck = lost != 0;
    note_look(pool);
    return poor;
}

/* Hope lasts for three looks after any sign of repetition. Without it patience is put aside. */
static void update_hope(wsp_pool *pool, bool promising, bool marked) {
    wspi_learner *learner = pool->learner;
    if (promising || (marked && learner->history.mark_count < 7))
        learner->hope = 3;
    else if (learner->hope)
        learner->hope--;
    learner->has_repeated |= promising;
    unsigned patience = pool->patience + learner->spare_patience;
    bool patient = learner->hope || pool->allocations < (learner->has_repeated ? YOUTH : 256);
    pool->patience = patient ? (unsigned)wspi_min(patience, WSPI_PATIENCE) : 0;
    learner->spare_patience = patient ? 0 : patience;
}

/* A look without marks reads the whole history, so it must come ever more rarely. */
static void schedule_look(wsp_pool *pool, bool marked, bool poor, bool adopted) {
    wspi_learner *learner = pool->learner;
    size_t count = learner->history.count;
    bool eager = learner->hope && (!learner->tape.length || poor || count < YOUTH / 4);
    size_t gap = marked ? 0 : wspi_max(count / (eager ? 16 : 4), 8);
    if (learner->tape.length && !adopted && pool->allocations > YOUTH)
        gap = learner->look_gap =
            wspi_min(wspi_max(2 * learner->look_gap, gap + 1), 16 * (count + 64));
    else if (marked && !learner->tape.length && learner->history.mark_count >= 8)
        gap = count / 8;
    learner->next_look = pool->allocations + gap;
}

/* Drops a tape that has long been poor, and sleeps if tapes come and go, or none comes. */
static void give_up_if_due(wsp_pool *pool, bool marked, bool in_vain) {
    wspi_learner *learner = pool->learner;
    const wspi_tape *tape = &learner->tape;
    bool failed = learner->poor_since &&
                  pool->allocations - learner->poor_since > 16 * (uint64_t)tape->period_slots + 256;
    if (failed || in_vain)
        learner->churn += tape->exact || tape->marked ? 1 : 2;
    size_t enough = marked ? YOUTH / 4 : YOUTH * 3 / 2;
    if (learner->hope)
        enough = WSPI_MAX_HISTORY * 3 / 4;
    if (learner->churn > 8 || (!tape->length && learner->history.count >= enough)) {
        learner->churn /= 2;
        fall_asleep(pool);
    } else if (failed) {
        wspi_learner_adopt(pool, NULL);
    }
}

static void look(wsp_pool *pool, bool marked) {
    wspi_learner *learner = pool->learner;
    const wspi_tape *tape = &learner->tape;
    bool was_clean = !learner->recheck, poor = judge_tape(pool);
    if (tape->exact && tape->marked == marked && was_clean && !learner->recheck && !poor) {
        learner->next_look = UINT64_MAX; /* until the next miss */
        return;
    }
    wspi_follow_pause(pool);
    wspi_pattern pattern =
        marked ? wspi_find_marked_pattern(&learner->history)
               : wspi_find_unmarked_pattern(&learner->history, !tape->length || poor);
    pattern.swing_bytes = swing_of(&learner->history, &pattern);
    bool wanted = pattern.length && is_better(pool, &pattern, poor);
    bool adopted = wanted && follow_pattern(pool, &pattern);
    update_hope(pool, pattern.promising, marked);
    schedule_look(pool, marked, poor, adopted);
    /* A long queue repeats and still makes no tape: no buffer is freed soon enough for a slot. */
    give_up_if_due(pool, marked, adopted ? poor : wanted && !tape->length);
}

static void tidy(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    /* Lasting buffers pass a spare block round, which is idle most of the time. */
    unsigned kinds = WSPI_ALL_KINDS & ~((unsigned)learner->layout.has_lasting << WSPI_LASTING);
    /* Steps that vary will ask for their few small regions again. */
    if ((learner->layout.has_lasting || !learner->tape.exact) &&
        pool->kind_bytes[WSPI_SMALL] <= pool->held_bytes / 64)
        kinds &= ~(1u << WSPI_SMALL);
    if (learner->bound && wspi_may_tidy(pool))
        wspi_release_idle(pool, 0, kinds, WSPI_WAIT_STREAM);
    if (pool->allocations < learner->tidy_at)
        return;
    learner->tidies--;
    learner->tidy_at = pool->allocations + (learner->tape.period_slots + 1) / 2;
}

uint64_t wspi_learner_tick(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    if (!learner)
        return UINT64_MAX;
    if (learner->tidies)
        tidy(pool);
    uint64_t next = learner->next_look;
    if (pool->allocations >= next) {
        bool marked = uses_marks(pool);
        if (learner->asleep)
            wake(pool);
        else if (!marked)
            look(pool, false);
        next = marked ? pool->allocations + YOUTH / 2 : learner->next_look;
    }
    return learner->tidies && learner->tidy_at < next ? learner->tidy_at : next;
}

void wspi_learner_step(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    if (!learner || learner->asleep)
        return;
    wspi_history_mark(&learner->history, wspi_now(pool));
    if (learner->tape.marked)
        wspi_follow_step(pool);
    /* One mark is enough to show that a period within the step was a false one. */
    else if (learner->tape.length && pool->steps == 1 && !learner->tape.from_file)
        wspi_learner_adopt(pool, NULL);
    pool->splits_blocks |= pool->steps == 1;
    if (pool->steps == 1 || (!learner->tape.marked && learner->next_look == UINT64_MAX))
        learner->next_look = 0;
    if (pool->allocations >= learner->next_look && uses_marks(pool))
        look(pool, true);
    wspi_follow_refresh(pool);
}

void wspi_learner_stats(const wsp_pool *pool, wsp_stats *stats) {
    const wspi_learner *learner = pool->learner;
    if (!learner)
        return;
    stats->plan_hits = plan_hits(pool);
    stats->plans_built = learner->plans_built;
    stats->plan_active = learner->bound;
    stats->last_miss = learner->last_miss;
    stats->bookkeeping_bytes +=
        sizeof *learner + learner->history.capacity * sizeof(wspi_call) +
        learner->stray_capacity * sizeof(wspi_stray) + learner->tape.length * sizeof(wspi_entry) +
        learner->tape.slot_count * (sizeof(wspi_slot) + sizeof(wspi_place) + 2 * sizeof(uint64_t));
}

const char *wsp_miss_text(wsp_miss miss) {
    static const char *const texts[] = {"none",           "larger request", "extra call",
                                        "missing call",   "early free",     "late free",
                                        "memory given up"};
    return (unsigned)miss < WSPI_COUNT(texts) ? texts[miss] : "unknown";
}
