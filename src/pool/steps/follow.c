/* Follows the tape with care: everything that the short path in pool.h turns down.
 *
 *   a larger request   goes to the heap; its slot will be larger in the next layout
 *   an extra request   goes to the heap, and the position waits
 *   missing calls      are skipped when a free from further on shows where the program is
 *   an early free      is done, and its place on the tape is skipped later
 *   a late free        looks like extra requests; if it never comes, the sizes of the last few
 *                      requests find the position again, and the buffer becomes a stray
 *
 * The short path records nothing. What it served is written to the history afterwards, from the
 * tape, and only if a call comes here. */
#include "pool/steps/learner.h"

#include <string.h>

#define LONGEST_SKIP 256u
#define PATIENCE 32u /* extra requests in a row before a free is given up on */

static wspi_entry *alloc_entry(const wspi_tape *tape, const wspi_slot *slot) {
    return &tape->entries[slot->alloc_at];
}

static bool is_outstanding(const wspi_tape *tape, const wspi_slot *slot) {
    return slot->diverted || alloc_entry(tape, slot)->bytes;
}

static bool awaits_free(const wspi_tape *tape, uint32_t at) {
    const wspi_entry *entry = &tape->entries[at];
    return entry->mate && is_outstanding(tape, &tape->slots[entry->slot]);
}

static void note_miss(wsp_pool *pool, wsp_miss miss) {
    wspi_learner *learner = pool->learner;
    if (learner->next_look == UINT64_MAX)
        wspi_learner_watch(pool);
    learner->last_miss = miss;
    learner->misses++;
    if (miss == WSP_MISS_LARGER)
        return;
    learner->departures++;
    learner->departed_at = pool->allocations;
    pool->splits_blocks |= learner->settled;
}

/* ---- On and off the short path ---- */

static bool wants_layout(const wsp_pool *pool) {
    return pool->learner->stale && wspi_layout_is_affordable(pool);
}

static void resume(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    if (learner->bound && !learner->stray_count && !learner->lost && !pool->inspect &&
        !pool->holds_active && pool->allocations < pool->next_tick && !wants_layout(pool) &&
        !(learner->tidies && learner->tape.slot_count > learner->tape.period_slots))
        pool->cursor = &learner->tape.entries[learner->at];
}

/* Writes the last `most` or so of the calls that the short path served to the history. */
static void catch_up(wspi_learner *learner, uint64_t now, uint64_t most) {
    wspi_history *history = &learner->history;
    wspi_tape *tape = &learner->tape;
    uint64_t time = history->start + history->count;

    if (now - time > most + tape->call_count) {
        uint64_t skipped = (now - time - most) / tape->call_count * tape->call_count;
        for (uint32_t i = 0; i < tape->slot_count; i++)
            tape->slots[i].born += (uint32_t)skipped;
        wspi_history_skip(history, time += skipped);
    }
    for (uint32_t at = learner->at; time < now; at = at == tape->length ? 0 : at + 1) {
        const wspi_entry *entry = &tape->entries[at];
        if (!wspi_entry_is_call(entry))
            continue;
        wspi_slot *slot = &tape->slots[entry->slot];
        if (entry->mate) {
            wspi_record(learner, (wspi_call){slot->last_bytes, (uint32_t)time - slot->born, 0});
        } else {
            slot->born = (uint32_t)time;
            slot->last_bytes = entry->bytes ? entry->bytes : tape->entries[slot->free_at].bytes;
            wspi_record(learner, (wspi_call){slot->last_bytes, 0, slot->alignment_log});
        }
        time++;
    }
}

static void pause_keeping(wsp_pool *pool, uint64_t calls) {
    wspi_learner *learner = pool->learner;
    if (pool->cursor == &pool->parked)
        return;
    catch_up(learner, wspi_now(pool), calls);
    uint32_t at = (uint32_t)(pool->cursor - learner->tape.entries);
    learner->at = at == learner->tape.length ? 0 : at;
    pool->cursor = &pool->parked;
}

void wspi_follow_pause(wsp_pool *pool) {
    pause_keeping(pool,
                  wspi_max(WSPI_MAX_HISTORY / 16, 4 * (size_t)pool->learner->tape.call_count));
}

void wspi_follow_refresh(wsp_pool *pool) {
    if (!pool->learner)
        return;
    if (pool->cursor == &pool->parked)
        resume(pool);
    else if (pool->inspect || pool->holds_active || wants_layout(pool))
        wspi_follow_pause(pool);
}

bool wspi_follow_wrap(wsp_pool *pool) {
    if (pool->allocations >= pool->next_tick) {
        /* After many clean turns, the clock alone is no reason to write them all down. */
        const wspi_history *history = &pool->learner->history;
        pause_keeping(pool, wspi_now(pool) - history->start - history->count >
                                    32 * (uint64_t)pool->learner->tape.period_calls
                                ? 0
                                : UINT32_MAX);
        return false;
    }
    pool->cursor = pool->learner->tape.entries;
    return true;
}

/* ---- Strays ---- */

size_t wspi_stray_index(const wspi_learner *learner, uintptr_t address) {
    size_t low = 0, high = learner->stray_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (learner->strays[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void wspi_stray_add(wspi_learner *learner, wspi_stray stray) {
    size_t i = wspi_stray_index(learner, stray.address);
    memmove(&learner->strays[i + 1], &learner->strays[i],
            (learner->stray_count++ - i) * sizeof stray);
    learner->strays[i] = stray;
}

static wspi_stray *stray_at(const wspi_learner *learner, uintptr_t address) {
    size_t i = wspi_stray_index(learner, address);
    return i < learner->stray_count && learner->strays[i].address == address ? &learner->strays[i]
                                                                             : NULL;
}

/* The whole slot counts, since a later request may use all of it. */
static bool meets_stray(const wsp_pool *pool, const wspi_entry *entry) {
    const wspi_learner *learner = pool->learner;
    size_t i = wspi_stray_index(learner, entry->address + wspi_block_size(pool, entry->limit));
    return i &&
           learner->strays[i - 1].address + wspi_block_size(pool, learner->strays[i - 1].bytes) >
               entry->address;
}

/* ---- Moving ---- */

static void step_forward(wspi_learner *learner) {
    learner->may_bind |= learner->at == learner->tape.low_at;
    learner->at = learner->at + 1 == learner->tape.length ? 0 : learner->at + 1;
}

/* Moves on to `target`, giving up on the frees in between. Stops short if a stray finds no room. */
static bool jump(wspi_learner *learner, uint32_t target) {
    wspi_tape *tape = &learner->tape;
    for (; learner->at != target; step_forward(learner), learner->walked++) {
        if (!awaits_free(tape, learner->at))
            continue;
        wspi_slot *slot = &tape->slots[tape->entries[learner->at].slot];
        wspi_entry *entry = alloc_entry(tape, slot);
        if (entry->bytes) {
            if (!wspi_grow(&learner->strays, &learner->stray_capacity, learner->stray_count + 1,
                           sizeof *learner->strays))
                return false;
            wspi_stray_add(learner, (wspi_stray){entry->address, entry->bytes, slot->born});
        }
        entry->bytes = slot->diverted = 0;
        learner->last_miss = WSP_MISS_LATE_FREE;
    }
    return true;
}

/* Passes the frees of buffers that are gone already, or never came. */
static void skip_settled_frees(wspi_learner *learner) {
    while (learner->tape.entries[learner->at].mate && !awaits_free(&learner->tape, learner->at))
        step_forward(learner);
}

static bool is_clear_up_to(const wspi_learner *learner, uint32_t target) {
    const wspi_tape *tape = &learner->tape;
    if (wspi_tape_distance(tape, learner->at, target) > LONGEST_SKIP)
        return false;
    for (uint32_t at = learner->at; at != target; at = at + 1 == tape->length ? 0 : at + 1)
        if (tape->entries[at].slot == WSPI_STEP_END || awaits_free(tape, at))
            return false;
    return true;
}

/* Looks for this request and the last few on the tape. */
static bool rejoin(wsp_pool *pool, size_t bytes) {
    wspi_learner *learner = pool->learner;
    wspi_tape *tape = &learner->tape;
    memmove(learner->lost_sizes, learner->lost_sizes + 1, (WSPI_GRAM - 1) * sizeof bytes);
    learner->lost_sizes[WSPI_GRAM - 1] = bytes;
    /* With marks, the next one finds the position for certain. Jumps must be paid for. */
    if (++learner->lost < PATIENCE || learner->walked > 8 * pool->allocations + tape->length ||
        !wspi_tape_index(tape))
        return false;
    uint32_t target = wspi_tape_find_gram(tape, wspi_gram_hash(learner->lost_sizes), learner->at);
    if (target == WSPI_NOWHERE || (tape->marked && target < learner->at) ||
        (tape->from_file &&
         pool->allocations - learner->adopted_at < 2 * (uint64_t)tape->period_slots))
        return false;
    return jump(learner, target);
}

/* A request that is too large for its slot may be one from a little further on: a loop has
 * ended sooner than it did on the tape. */
static void skip_to_size(wsp_pool *pool, size_t bytes) {
    wspi_learner *learner = pool->learner;
    const wspi_tape *tape = &learner->tape;
    const wspi_entry *entry = &tape->entries[learner->at];
    if (bytes <= wspi_max(entry->limit, 2 * tape->slots[entry->slot].bytes))
        return;
    for (uint32_t at = learner->at, left = LONGEST_SKIP; left--;
         at = at + 1 == tape->length ? 0 : at + 1) {
        entry = &tape->entries[at];
        if (entry->slot == WSPI_STEP_END || awaits_free(tape, at))
            return;
        if (!entry->mate && tape->slots[entry->slot].usual_bytes == bytes) {
            note_miss(pool, WSP_MISS_MISSING_CALL);
            jump(learner, at);
            return;
        }
    }
}

void wspi_follow_step(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    wspi_tape *tape = &learner->tape;
    if (pool->cursor->slot == WSPI_STEP_END) {
        pool->cursor++;
        if (wspi_at_tape_end(pool))
            pool->cursor = tape->entries;
        return;
    }
    wspi_follow_pause(pool);
    skip_settled_frees(learner);
    uint32_t target = learner->at;
    while (tape->entries[target].slot != WSPI_STEP_END)
        target = target + 1 == tape->length ? 0 : target + 1;
    if (target != learner->at)
        note_miss(pool, WSP_MISS_MISSING_CALL);
    if (jump(learner, target))
        step_forward(learner);
    learner->lost = 0;
    resume(pool);
}

/* ---- Allocating ---- */

static void *serve_from_heap(wsp_pool *pool, wspi_slot *slot, size_t bytes, size_t alignment) {
    wspi_learner *learner = pool->learner;
    wspi_life life = WSPI_PASSING;
    if (slot && slot->free_at == WSPI_NOWHERE)
        life = bytes - slot->last_bytes - 1 < bytes / 8 ? WSPI_GROWING : WSPI_STAYING;
    wspi_block *block = life == WSPI_PASSING && alignment <= pool->granule_bytes
                            ? wspi_block_try_alloc(pool, bytes)
                            : NULL;
    if (!block && !(block = wspi_block_alloc(pool, bytes, alignment, life)))
        return NULL;
    learner->heap_allocations++;
    learner->off_tape += !slot;
    /* Slots that a prompt enlarged give way to the cache that grows after it. */
    learner->stale |= life != WSPI_PASSING && wspi_layout_crowds_heap(pool, pool->planned_bytes);
    if (slot && life == WSPI_PASSING) {
        block->slot = (uint32_t)(slot - learner->tape.slots);
        slot->diverted = block->address;
        slot->departures = learner->departures;
    }
    return (void *)block->address;
}

static void *serve_slot(wsp_pool *pool, size_t bytes, size_t alignment) {
    wspi_learner *learner = pool->learner;
    wspi_entry *entry = &learner->tape.entries[learner->at];
    wspi_slot *slot = &learner->tape.slots[entry->slot];
    bool fits = bytes <= entry->limit && (!alignment || entry->address % alignment == 0);
    uint32_t born = (uint32_t)wspi_now(pool);
    void *ptr = (void *)entry->address;
    if (fits && bytes && !meets_stray(pool, entry)) {
        entry->bytes = bytes;
        wspi_count_alloc(pool, bytes);
    } else {
        if (entry->limit && !fits)
            note_miss(pool, WSP_MISS_LARGER);
        if (!(ptr = serve_from_heap(pool, slot, bytes, alignment)))
            return NULL;
        if (!fits && wspi_log2(alignment | 1) > slot->alignment_log) {
            slot->alignment_log = (uint8_t)wspi_log2(alignment);
            learner->stale |= slot->free_at != WSPI_NOWHERE;
        }
    }
    slot->born = born;
    slot->last_bytes = bytes;
    step_forward(learner);
    return ptr;
}

static void bind_if_due(wsp_pool *pool, size_t bytes) {
    wspi_learner *learner = pool->learner;
    const wspi_slot *slot = &learner->tape.slots[learner->tape.entries[learner->at].slot];
    if (learner->loaded) {
        /* A plan from another program must not take its memory on trust. */
        if (bytes <= slot->bytes)
            wspi_layout_bind(pool);
        pool->expected_peak_bytes = learner->bound ? learner->tape.saved_peak_bytes : 0;
        learner->loaded = false;
        return;
    }
    /* A jump past the low point lands where more is live, so it counts only if it keeps happening.
     */
    if (learner->at != learner->tape.low_at && (!learner->may_bind || ++learner->lows_skipped < 3))
        return;
    learner->lows_skipped = 0;
    for (size_t i = 0; i < learner->stray_count; i++)
        learner->stale |= (uint32_t)wspi_now(pool) - learner->strays[i].born >
                          2 * (learner->tape.call_count + learner->tape.longest_life);
    if (!learner->bound || wants_layout(pool))
        wspi_layout_bind(pool);
}

/* Whether this request is the one that the tape has next. */
static bool is_due(const wspi_learner *learner, size_t bytes) {
    const wspi_entry *entry = &learner->tape.entries[learner->at];
    if (!wspi_entry_is_call(entry) || entry->mate)
        return false;
    const wspi_slot *slot = &learner->tape.slots[entry->slot];
    if (learner->tape.from_file && !slot->varies)
        return bytes == slot->bytes;
    return bytes >= wspi_slot_least(learner, slot);
}

void *wspi_follow_alloc(wsp_pool *pool, size_t bytes, size_t alignment) {
    wspi_learner *learner = pool->learner;
    wspi_follow_pause(pool);
    skip_settled_frees(learner);
    void *ptr;
    if (is_due(learner, bytes) || rejoin(pool, bytes)) {
        learner->lost = 0;
        skip_to_size(pool, bytes);
        bind_if_due(pool, bytes);
        ptr = serve_slot(pool, bytes, alignment);
        learner->may_bind = false;
    } else {
        if (learner->lost == 1)
            note_miss(pool, WSP_MISS_EXTRA_CALL);
        ptr = serve_from_heap(pool, NULL, bytes, alignment);
    }
    if (ptr)
        wspi_record_alloc(pool, bytes, alignment);
    resume(pool);
    return ptr;
}

/* ---- Freeing ---- */

static wspi_slot *live_slot_at(const wsp_pool *pool, uintptr_t address, uint32_t at) {
    const wspi_learner *learner = pool->learner;
    const wspi_place *places = learner->layout.places;
    size_t count = learner->bound ? learner->layout.place_count : 0;
    /* Slots at one address take turns: it is the last one to start before `at`, round the circle.
     */
    for (int pass = 0; pass < 2; pass++, at = UINT32_MAX) {
        size_t low = 0, high = count;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (places[middle].address < address ||
                (places[middle].address == address && places[middle].alloc_at < at))
                low = middle + 1;
            else
                high = middle;
        }
        if (low && places[low - 1].address == address &&
            learner->tape.entries[places[low - 1].alloc_at].bytes)
            return &learner->tape.slots[places[low - 1].slot];
    }
    return NULL;
}

/* A slot's free says where the program is. */
static void arrive_at_free(wsp_pool *pool, const wspi_slot *slot, bool expected) {
    wspi_learner *learner = pool->learner;
    if (!expected) {
        if (!is_clear_up_to(learner, slot->free_at)) {
            note_miss(pool, WSP_MISS_EARLY_FREE);
            return;
        }
        note_miss(pool, WSP_MISS_MISSING_CALL);
        jump(learner, slot->free_at);
    }
    learner->lost = 0;
    step_forward(learner);
}

static void free_block(wsp_pool *pool, uint32_t *link) {
    wspi_learner *learner = pool->learner;
    wspi_tape *tape = &learner->tape;
    wspi_block block = pool->heap.blocks[*link];
    size_t bytes = wspi_block_bytes(&block);
    wspi_block_free(pool, link);
    wspi_record_free(pool, bytes, block.born);
    /* A large buffer from before the layout has gone: its memory should go before more is used. */
    if (learner->tidies && block.kind == WSPI_LARGE && bytes > learner->bound_bytes / 32 &&
        (uint32_t)wspi_now(pool) - block.born > wspi_now(pool) - learner->bound_time)
        pool->next_tick = 0;
    if (block.slot >= tape->slot_count || tape->slots[block.slot].diverted != block.address)
        return;
    wspi_slot *slot = &tape->slots[block.slot];
    bool expected = slot->free_at == learner->at;
    /* Only a buffer that lived just as the slot does can say how large the slot must be. */
    if (expected && slot->departures == learner->departures && bytes > slot->bytes) {
        slot->bytes = bytes;
        slot->varies = true;
        learner->swollen |= bytes / 2 > slot->usual_bytes + WSPI_MIB / 4;
    }
    learner->stale |= learner->layout.limits && slot->bytes > learner->layout.limits[block.slot];
    slot->diverted = 0;
    arrive_at_free(pool, slot, expected);
}

static bool free_in_plan(wsp_pool *pool, uintptr_t address) {
    wspi_learner *learner = pool->learner;
    wspi_tape *tape = &learner->tape;
    wspi_entry *next = &tape->entries[learner->at];
    bool expected = next->address == address && next[next->mate].bytes;
    wspi_slot *slot =
        expected ? &tape->slots[next->slot] : live_slot_at(pool, address, learner->at);
    wspi_stray *stray = slot ? NULL : stray_at(learner, address);
    if (slot) {
        size_t bytes = tape->entries[slot->free_at].bytes = alloc_entry(tape, slot)->bytes;
        alloc_entry(tape, slot)->bytes = 0;
        wspi_count_free(pool, bytes);
        wspi_record_free(pool, bytes, slot->born);
        arrive_at_free(pool, slot, expected);
    } else if (stray) {
        wspi_count_free(pool, stray->bytes);
        wspi_record_free(pool, stray->bytes, stray->born);
        learner->stray_count--;
        memmove(stray, stray + 1,
                (size_t)(learner->strays + learner->stray_count - stray) * sizeof *stray);
    }
    return slot || stray;
}

bool wspi_follow_free(wsp_pool *pool, uintptr_t address) {
    wspi_follow_pause(pool);
    skip_settled_frees(pool->learner);
    uint32_t *link = wspi_heap_link(&pool->heap, address);
    bool found = *link != 0;
    if (found)
        free_block(pool, link);
    else
        found = free_in_plan(pool, address);
    resume(pool);
    return found;
}

/* ---- Looking ---- */

static uint32_t position(const wsp_pool *pool) {
    return pool->cursor == &pool->parked ? pool->learner->at
                                         : (uint32_t)(pool->cursor - pool->learner->tape.entries);
}

bool wspi_follow_size(wsp_pool *pool, uintptr_t address, size_t *bytes) {
    if (!wspi_learner_has_tape(pool))
        return false;
    const wspi_slot *slot = live_slot_at(pool, address, position(pool));
    const wspi_stray *stray = stray_at(pool->learner, address);
    if (slot || stray)
        *bytes = slot ? alloc_entry(&pool->learner->tape, slot)->bytes : stray->bytes;
    return slot || stray;
}

void wspi_follow_each_live(wsp_pool *pool, wspi_live_fn visit, void *user) {
    const wspi_learner *learner = pool->learner;
    for (size_t i = 0; learner && i < learner->tape.slot_count; i++) {
        const wspi_entry *entry = alloc_entry(&learner->tape, &learner->tape.slots[i]);
        if (entry->bytes)
            visit(user, entry->address, entry->bytes);
    }
    for (size_t i = 0; learner && i < learner->stray_count; i++)
        visit(user, learner->strays[i].address, learner->strays[i].bytes);
}

const char *wspi_follow_check(wsp_pool *pool) {
    if (!wspi_learner_has_tape(pool))
        return NULL;
    const wspi_tape *tape = &pool->learner->tape;
    uint32_t at = position(pool) % tape->length;
    for (const wspi_slot *slot = tape->slots; slot < tape->slots + tape->slot_count; slot++) {
        const wspi_entry *entry = alloc_entry(tape, slot);
        uint32_t elapsed = wspi_tape_distance(tape, slot->alloc_at, at);
        if (entry->bytes &&
            (!elapsed || elapsed > wspi_tape_distance(tape, slot->alloc_at, slot->free_at)))
            return "a slot is live outside its time";
        if (entry->bytes && (entry->bytes > entry->limit || meets_stray(pool, entry)))
            return "a slot is live outside its place";
    }
    return NULL;
}
