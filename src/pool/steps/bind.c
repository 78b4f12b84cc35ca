/* Moves a layout's memory between the heap and the plan. No buffer moves: only its record does.
 *
 * The first few layouts are free. After that each waits twice as many turns of the tape as the
 * one before, so planning stays a small part of the run. */
#include "pool/regions.h"
#include "pool/steps/learner.h"

#define FREE_LAYOUTS 8u

/* ---- To the heap ---- */

bool wspi_layout_unbind(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    wspi_heap *heap = &pool->heap;
    wspi_tape *tape = &learner->tape;
    if (!learner->bound)
        return true;
    wspi_follow_pause(pool);
    size_t live = learner->stray_count;
    for (uint32_t i = 0; i < tape->slot_count; i++)
        live += tape->entries[tape->slots[i].alloc_at].bytes != 0;
    if (!wspi_heap_prepare(heap, 2 * live + 8))
        return false;
    const wspi_place *place = learner->layout.places, *end = place + learner->layout.place_count;
    size_t stray = 0;
    for (size_t i = 0; i < learner->layout.segment_count; i++) {
        const wspi_segment *segment = &learner->layout.segments[i];
        uint32_t index =
            wspi_heap_mark(heap, segment->block, segment->address, segment->size, WSPI_FREE);
        /* Live slots and strays, merged in address order. */
        for (;;) {
            for (; place < end && !tape->entries[place->alloc_at].bytes; place++)
                tape->entries[place->alloc_at].limit = 0;
            bool is_slot = place < end && (stray == learner->stray_count ||
                                           place->address < learner->strays[stray].address);
            if (!is_slot && stray == learner->stray_count)
                break;
            wspi_stray buffer =
                is_slot ? (wspi_stray){place->address, tape->entries[place->alloc_at].bytes,
                                       tape->slots[place->slot].born}
                        : learner->strays[stray];
            if (buffer.address - segment->address >= segment->size)
                break;
            size_t size = wspi_block_size(pool, buffer.bytes);
            wspi_block *block =
                &heap->blocks[wspi_heap_mark(heap, index, buffer.address, size, WSPI_LIVE)];
            block->slack = (uint32_t)(size - buffer.bytes);
            block->born = buffer.born;
            block->slot = is_slot ? place->slot : WSPI_NO_SLOT;
            index = block->after;
            if (is_slot) {
                tape->entries[place->alloc_at].bytes = 0;
                tape->slots[place->slot].diverted = buffer.address;
                tape->slots[place->slot].departures = learner->departures;
            }
            stray += !is_slot;
        }
    }
    learner->stray_count = 0;
    learner->bound = false;
    pool->splits_blocks = true;
    return true;
}

bool wspi_plan_yield(wsp_pool *pool) {
    if (!pool->learner || !pool->learner->bound || !wspi_layout_unbind(pool))
        return false;
    pool->learner->last_miss = WSP_MISS_MEMORY;
    wspi_layout_destroy(&pool->learner->layout);
    return true;
}

bool wspi_plan_make_way(wsp_pool *pool, size_t size) {
    const wspi_learner *learner = pool->learner;
    /* Strays that the plan inherited push slots aside for one turn; that must run its course. */
    if (!learner || !learner->bound ||
        (learner->inherited_strays &&
         pool->allocations - learner->bound_at <= learner->tape.slot_count))
        return false;
    size_t peak = wspi_max(wspi_max(wspi_recent_peak(pool), pool->expected_peak_bytes),
                           pool->live_bytes + size);
    size_t most = peak + peak / 12 + WSPI_MIB / 4,
           growth = wspi_growth_bytes(pool, WSPI_LARGE, size);
    if (pool->held_bytes + growth <= most)
        return false;
    /* A slot that has outgrown its place needs only a little, until the next layout. */
    if (pool->kind_bytes[WSPI_LARGE] + growth <= learner->bound_bytes + peak / 24)
        return false;
    /* A step that is larger throughout: give each buffer a region until the next layout, since
     * splitting the old ones would hold far more. */
    bool outgrown = learner->last_miss == WSP_MISS_LARGER && pool->patience &&
                    pool->allocations - learner->departed_at > learner->tape.period_slots;
    if (!wspi_layout_unbind(pool))
        return false;
    pool->splits_blocks = !outgrown || pool->device->ops.page_bytes;
    return true;
}

/* ---- To the plan ---- */

/* The block in which the segment starts, if all of the segment can be had. */
static uint32_t find_segment(const wsp_pool *pool, const wspi_segment *segment, size_t *live) {
    const wspi_block *blocks = pool->heap.blocks;
    const wspi_region *region = pool->regions, *regions_end = region + pool->region_count;
    while (region < regions_end && segment->address - region->address >= region->bytes)
        region++;
    if (region == regions_end)
        return 0;
    uint32_t first = blocks[region->edge].after;
    while (first != region->edge && blocks[first].address + blocks[first].size <= segment->address)
        first = blocks[first].after;
    if (blocks[first].address > segment->address)
        return 0;
    uintptr_t end = segment->address + segment->size;
    for (const wspi_block *block = &blocks[first]; wspi_block_can_be_planned(pool, block);
         block = &blocks[block->after]) {
        bool is_live = block->state == WSPI_LIVE;
        *live += is_live;
        if (is_live && block->address < segment->address)
            return 0;
        if (block->address + block->size >= end)
            return first;
    }
    return 0;
}

/* Takes a live block over as its slot, if it is in the slot's place, or else as a stray. */
static void inherit(wsp_pool *pool, const wspi_block *block) {
    wspi_learner *learner = pool->learner;
    size_t bytes = wspi_block_bytes(block);
    if (block->slot < learner->tape.slot_count &&
        learner->tape.slots[block->slot].diverted == block->address) {
        wspi_slot *slot = &learner->tape.slots[block->slot];
        wspi_entry *entry = &learner->tape.entries[slot->alloc_at];
        slot->diverted = 0;
        if (entry->address == block->address && bytes - 1 < entry->limit &&
            block->size == wspi_block_size(pool, entry->limit)) {
            entry->bytes = bytes;
            return;
        }
    }
    wspi_stray_add(learner, (wspi_stray){block->address, bytes, block->born});
}

static void claim_segment(wsp_pool *pool, wspi_segment *segment) {
    wspi_heap *heap = &pool->heap;
    size_t live = 0;
    uint32_t index = find_segment(pool, segment, &live);
    for (uintptr_t end = segment->address + segment->size;; index = heap->blocks[index].after) {
        wspi_block block = heap->blocks[index];
        if (block.state == WSPI_LIVE) {
            inherit(pool, &block);
            /* One that reaches past the end makes the segment longer. */
            end = wspi_max(end, block.address + block.size);
            segment->size = end - segment->address;
            index = wspi_heap_mark(heap, index, block.address, block.size, WSPI_FREE);
        }
        if (heap->blocks[index].address + heap->blocks[index].size >= end)
            break;
    }
    segment->block = wspi_heap_mark(heap, index, segment->address, segment->size, WSPI_PLANNED);
}

/* Everything that can fail comes first. */
static bool claim_layout(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    wspi_layout *layout = &learner->layout;
    size_t live = 0;
    for (wspi_segment *next = layout->segments; next < layout->segments + layout->segment_count;
         next++) {
        uint32_t block = find_segment(pool, next, &live);
        if (!block || wspi_fill_holes(pool, &block, next->address, next->size))
            return false;
    }
    if (!wspi_heap_prepare(&pool->heap, 2 * layout->segment_count + 8) ||
        !wspi_grow(&learner->strays, &learner->stray_capacity, live, sizeof *learner->strays))
        return false;
    for (const wspi_place *place = layout->places; place < layout->places + layout->place_count;
         place++) {
        const wspi_slot *slot = &learner->tape.slots[place->slot];
        wspi_entry *entry = &learner->tape.entries[slot->alloc_at];
        entry->address = learner->tape.entries[slot->free_at].address = place->address;
        entry->limit = layout->limits[place->slot];
        entry->least = wspi_slot_least(learner, slot);
    }
    learner->bound_bytes = 0;
    for (size_t i = 0; i < layout->segment_count; i++) {
        claim_segment(pool, &layout->segments[i]);
        if (pool->heap.blocks[layout->segments[i].block].kind == WSPI_LARGE)
            learner->bound_bytes += layout->segments[i].size;
    }
    learner->bound = true;
    learner->bound_at = pool->allocations;
    learner->bound_time = wspi_now(pool);
    learner->inherited_strays = learner->stray_count != 0;
    return true;
}

/* Before the layout's holes are mapped, so that the two are never held at once. */
static bool release_unplanned_pages(wsp_pool *pool) {
    const wspi_layout *layout = &pool->learner->layout;
    return !layout->paged_end || !wspi_may_tidy(pool) ||
           !wspi_release_around(pool, layout->paged_start, layout->paged_end);
}

bool wspi_layout_is_affordable(const wsp_pool *pool) {
    const wspi_learner *learner = pool->learner;
    return pool->allocations >= (learner->bound ? learner->next_renewal : learner->next_layout);
}

/* Improving a plan that works is less urgent than having one, so it has its own, slower clock. */
static void pay_for_layout(wsp_pool *pool, bool renewal) {
    wspi_learner *learner = pool->learner;
    uint64_t turn = wspi_max(learner->tape.slot_count, 256);
    /* A long quiet spell earns the free ones back. */
    if (pool->allocations - learner->bound_at > 4096 * turn)
        learner->layout_debt = learner->renewals = 0;
    learner->renewals += renewal && learner->renewals < 5;
    learner->layout_debt += !renewal && learner->layout_debt < FREE_LAYOUTS + 10;
    learner->next_renewal = pool->allocations + (turn << 2 * learner->renewals) - turn;
    learner->next_layout = learner->bound_at = pool->allocations;
    if (learner->layout_debt >= FREE_LAYOUTS)
        learner->next_layout += turn << (learner->layout_debt - FREE_LAYOUTS + 1);
}

void wspi_layout_bind(wsp_pool *pool) {
    wspi_learner *learner = pool->learner;
    bool renewal = learner->bound;
    if (pool->keeps_memory || !wspi_layout_unbind(pool))
        return;
    bool affordable = renewal || wspi_layout_is_affordable(pool);
    if (learner->layout.segments && !(learner->stale && affordable) && claim_layout(pool))
        return;
    if (!affordable)
        return;
    pay_for_layout(pool, renewal);
    wspi_layout_destroy(&learner->layout);
    learner->stale = false;
    uint64_t calls = pool->device_allocs;
    if (!wspi_layout_make(pool, &learner->layout) || !release_unplanned_pages(pool) ||
        !claim_layout(pool)) {
        wspi_layout_destroy(&learner->layout);
        return;
    }
    pool->misses += calls != pool->device_allocs && pool->misses < pool->allocations;
    learner->plans_built++;
    learner->settled |= learner->tape.from_file ||
                        pool->planned_bytes + pool->live_bytes > wspi_recent_peak(pool) / 8 * 7;
    /* The heap's idle memory goes now, and again when the buffers of the last turn have gone. */
    pool->slack_bytes = 0;
    pool->splits_blocks = true;
    pool->patience = learner->layout_debt < FREE_LAYOUTS ? WSPI_PATIENCE : 0;
    learner->tidies = 3 + 2 * learner->tape.longest_life / learner->tape.period_calls;
    learner->tidy_at = pool->next_tick = 0;
}
