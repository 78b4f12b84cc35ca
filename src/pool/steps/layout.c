/* Gives each slot a size and an address.
 *
 * Long-lived buffers cannot move, and they pin the regions that they lie in. So the gaps between
 * them are used first. The planner sees the gaps laid end to end with a wall after each, and
 * above the last wall a top of any height, which becomes a region of its own.
 *
 * A buffer that is live in a slot's place, in memory that the layout will use, keeps its
 * address if that costs nothing: the plan then takes over with nothing held twice. */
#include "plan/plan.h"
#include "pool/regions.h"
#include "pool/steps/learner.h"

#include <stdlib.h>

#define MAX_GAPS 255u

typedef struct {
    uintptr_t address;
    size_t size;
    uint64_t offset; /* as the planner sees it */
    size_t used;
    bool paged;
    size_t live_blocks;
    uintptr_t live_end; /* of the last of them */
} span;

typedef struct {
    wsp_pool *pool;
    size_t share;       /* of the peak: a slot below this may be given room to quadruple */
    unsigned frugality; /* halves all headroom this many times */
    size_t alignment;   /* the largest of any slot */
    bool has_lasting;   /* some large slot is left to the heap */
    bool varies;        /* any slot does */
    bool staggers;      /* slots get the gaps of stagger_of */

    span *spans; /* the gaps, then the top */
    size_t gap_count, span_capacity;
    span top;            /* memory at hand that could be the top */
    bool top_is_elastic; /* what the layout does not use of it costs nothing */

    wspi_plan_item *items; /* the major slots in their order, then the walls */
    size_t planned, pinned_in_top;
    uint64_t height;

    /* Where sizes vary, a step may outgrow the plan. Minor slots then have a span of their own,
     * so that they do not pin the rest. */
    size_t minor_bytes;
    wspi_plan_item *minor_items;
    size_t minor_count;
    span minor;
} layout_job;

/* ---- Sizes ---- */

/* Arrays of round sizes, laid end to end, meet in the same cache sets and memory banks, which
 * slows a loop over several of them by 5 to 10%. A gap of 0.4% and 21 cache lines parts them.
 * A slot that is live goes without, so that it can stay where it is. */
static size_t stagger_of(const wspi_slot *slot) {
    bool collides = slot->bytes >= 512 * WSPI_KIB && slot->bytes % 4096 == 0 && !slot->varies;
    return collides && !slot->diverted ? wspi_round_down(slot->bytes / 256, 4096) + (size_t)21 * 64
                                       : 0;
}

/* Only for the CPU, where memory is not tight, and if planning once more is a short pause. */
static bool may_stagger(const wsp_pool *pool) {
    return wspi_device_is_host_memory(pool->device) && pool->device->ops.page_bytes &&
           !pool->reserved_bytes && !atomic_load(&pool->account->limit_bytes) &&
           pool->learner->tape.slot_count <= 4096;
}

static size_t slot_size(const void *context, const wspi_slot *slot) {
    const layout_job *job = context;
    size_t headroom = job->staggers ? stagger_of(slot) : 0;
    if (slot->varies && job->frugality < 16)
        headroom =
            wspi_max(slot->bytes / 16 >> job->frugality / 4,
                     wspi_min(wspi_min(slot->bytes, job->share) * 3, job->share) >> job->frugality);
    return wspi_block_size(job->pool, wspi_min(slot->bytes + headroom, WSPI_MAX_BYTES));
}

/* False if the slots need far more than the program has lately had live. */
static bool choose_sizes(layout_job *job) {
    wsp_pool *pool = job->pool;
    wspi_tape *tape = &pool->learner->tape;
    uint64_t peak = wspi_recent_peak(pool);
    uint64_t rounding = (uint64_t)tape->slot_count * wspi_block_size(pool, 0);
    job->frugality = 16;
    uint64_t load = wspi_tape_load(tape, slot_size, job, NULL);
    if ((load > peak + peak / 8 + rounding || wspi_layout_crowds_heap(pool, load)) &&
        !pool->learner->loaded) {
        pool->learner->swollen = false;
        for (uint32_t i = 0; i < tape->slot_count; i++)
            tape->slots[i].bytes = tape->slots[i].last_bytes;
        load = wspi_tape_load(tape, slot_size, job, NULL);
        if (load > peak + peak / 8 + rounding)
            return false;
    }
    if (load > WSPI_MAX_BYTES / 2)
        return false;
    pool->planned_bytes = (size_t)load;
    peak = peak > load ? peak : load;
    job->share = (size_t)peak / 128;
    job->frugality = 0;
    while (job->frugality < 16 && wspi_tape_load(tape, slot_size, job, NULL) > load + peak / 24)
        job->frugality++;
    return true;
}

static size_t minor_size(const void *context, const wspi_slot *slot) {
    const layout_job *job = context;
    return slot->bytes < job->minor_bytes ? slot_size(job, slot) : 0;
}

static void choose_minor_slots(layout_job *job) {
    const wspi_tape *tape = &job->pool->learner->tape;
    if (job->varies && !job->pool->device->ops.page_bytes && !job->pool->reserved_bytes)
        job->minor_bytes = job->share;
    while (job->minor_bytes && wspi_tape_load(tape, minor_size, job, NULL) > 2 * job->share)
        job->minor_bytes = job->minor_bytes > 4096 ? job->minor_bytes / 4 : 0;
    for (const wspi_slot *slot = tape->slots; slot < tape->slots + tape->slot_count; slot++)
        job->minor_count += slot->free_at != WSPI_NOWHERE && slot->bytes < job->minor_bytes;
    job->planned -= job->minor_count;
}

/* ---- Memory at hand ---- */

bool wspi_block_can_be_planned(const wsp_pool *pool, const wspi_block *block) {
    const wspi_tape *tape = &pool->learner->tape;
    return block->state == WSPI_FREE || block->state == WSPI_HOLE ||
           (block->state == WSPI_LIVE &&
            (uint32_t)wspi_now(pool) - block->born <= tape->longest_life);
}

static bool offer_span(layout_job *job, span found, const wspi_region *region, bool whole,
                       bool last) {
    const wspi_block *edge = &job->pool->heap.blocks[region->edge];
    bool elastic = region->reserved || (edge->paged && last);
    if ((elastic || whole) && edge->kind != WSPI_LARGE)
        return true;
    if (elastic || whole) {
        /* A reserve is held anyway, so it comes before pages that are yet to be mapped. */
        bool better = job->top_is_elastic != elastic ? elastic
                      : edge->paged && job->pool->reserved_bytes
                          ? !job->top.size
                          : (region->reserved && job->top.size > job->pool->reserved_bytes) ||
                                found.size > job->top.size;
        if (better) {
            job->top = found;
            job->top_is_elastic = elastic;
        }
        return true;
    }
    if (!wspi_grow(&job->spans, &job->span_capacity, job->gap_count + 2, sizeof *job->spans))
        return false;
    job->spans[job->gap_count++] = found;
    return true;
}

static int larger_span_first(const void *a, const void *b) {
    const span *left = a, *right = b;
    if (left->size != right->size)
        return left->size < right->size ? 1 : -1;
    return (left->address > right->address) - (left->address < right->address);
}

static int smaller_span_first(const void *a, const void *b) {
    return larger_span_first(b, a);
}

static bool find_spans(layout_job *job) {
    const wsp_pool *pool = job->pool;
    const wspi_block *blocks = pool->heap.blocks;
    if (!wspi_grow(&job->spans, &job->span_capacity, 1, sizeof *job->spans))
        return false;
    for (const wspi_region *region = pool->regions; region < pool->regions + pool->region_count;
         region++) {
        const wspi_block *edge = &blocks[region->edge], *block = &blocks[edge->after];
        while ((edge->kind != WSPI_LASTING || !job->has_lasting) && block != edge) {
            bool first = block->before == region->edge;
            span found = {.address = block->address, .paged = edge->paged};
            for (; wspi_block_can_be_planned(pool, block); block = &blocks[block->after]) {
                found.size += block->size;
                found.live_blocks += block->state == WSPI_LIVE;
                found.live_end =
                    block->state == WSPI_LIVE ? block->address + block->size : found.live_end;
            }
            if (found.size >= (edge->kind == WSPI_SMALL ? job->share / 16 : 0) + 4096 &&
                (edge->kind != WSPI_SMALL || !job->varies) &&
                !offer_span(job, found, region, first && block == edge, block == edge))
                return false;
            if (block != edge)
                block = &blocks[block->after];
        }
    }
    qsort(job->spans, job->gap_count, sizeof *job->spans, larger_span_first);
    job->gap_count = wspi_min(job->gap_count, MAX_GAPS);
    /* Large slots are placed first and low, so this order gives each the tightest gap. */
    qsort(job->spans, job->gap_count, sizeof *job->spans, smaller_span_first);
    return true;
}

/* ---- Planning ---- */

/* Lays the spans end to end, each at an offset that is aligned as its address is. */
static size_t add_walls(layout_job *job) {
    const wspi_tape *tape = &job->pool->learner->tape;
    size_t skipped = (0 - job->top.address) & (job->alignment - 1), count = job->planned;
    job->top.address += skipped;
    job->top.size -= wspi_min(skipped, job->top.size);
    job->spans[job->gap_count] = job->top;
    uint64_t end = 0;
    for (size_t i = 0; i <= job->gap_count; i++) {
        span *next = &job->spans[i];
        uint64_t least = i ? end + job->pool->granule_bytes : 0;
        next->offset = least + ((next->address - least) & (job->alignment - 1));
        if (next->offset > end)
            job->items[count++] = (wspi_plan_item){
                .size = next->offset - end, .offset = end, .upper = tape->length, .fixed = true};
        end = next->offset + next->size;
    }
    return count;
}

/* Returns how many slots were fixed where their live buffers are. */
static size_t fill_items(layout_job *job, bool pin) {
    const wspi_tape *tape = &job->pool->learner->tape;
    const wspi_heap *heap = &job->pool->heap;
    wspi_plan_item *major = job->items, *minor = job->minor_items;
    size_t pinned = job->pinned_in_top = 0;
    for (const wspi_slot *slot = tape->slots; slot < tape->slots + tape->slot_count; slot++) {
        if (slot->free_at == WSPI_NOWHERE)
            continue;
        wspi_plan_item *item = slot->bytes < job->minor_bytes ? minor++ : major++;
        *item = (wspi_plan_item){
            .size = slot_size(job, slot),
            .alignment = wspi_max((size_t)1 << slot->alignment_log, job->pool->granule_bytes),
            .lower = slot->alloc_at,
            .upper = slot->alloc_at + wspi_tape_distance(tape, slot->alloc_at, slot->free_at),
        };
        for (size_t i = 0;
             pin && slot->diverted && slot->bytes >= job->minor_bytes && i <= job->gap_count; i++) {
            size_t offset = slot->diverted - job->spans[i].address;
            if (offset < job->spans[i].size && slot->diverted % item->alignment == 0 &&
                heap->blocks[*wspi_heap_link(heap, slot->diverted)].size == item->size) {
                item->offset = job->spans[i].offset + offset;
                item->fixed = true;
                pinned++;
                job->pinned_in_top += i == job->gap_count;
            }
        }
    }
    return pinned;
}

static bool plan_items(layout_job *job, size_t count) {
    int64_t period = job->pool->learner->tape.length;
    uint64_t bound = 0;
    return !wspi_plan_quick(job->items, count, period, &job->height, &bound) &&
           !wspi_plan_verify(job->items, count, period);
}

/* Whether some live buffers can stay where they are, at next to no cost in height. */
static bool place_around_live_buffers(layout_job *job, size_t count) {
    if (!fill_items(job, true) || !plan_items(job, count))
        return false;
    uint64_t load = wspi_tape_load(&job->pool->learner->tape, slot_size, job, NULL);
    uint64_t floor = job->spans[job->gap_count].offset;
    return job->height <= (load > floor ? load : floor) + load / 256;
}

static bool place_items(layout_job *job) {
    size_t count = add_walls(job);
    if (place_around_live_buffers(job, count))
        return true;
    /* Staggered slots may not fit between them, and holding nothing twice matters more. */
    if (job->staggers) {
        job->staggers = false;
        if (place_around_live_buffers(job, count))
            return true;
        job->staggers = true;
    }
    fill_items(job, false);
    return plan_items(job, count);
}

static bool place_minor_items(layout_job *job) {
    wsp_pool *pool = job->pool;
    int64_t period = pool->learner->tape.length;
    uint64_t height = 0, bound = 0;
    if (!job->minor_count)
        return true;
    if (wspi_plan_quick(job->minor_items, job->minor_count, period, &height, &bound) ||
        wspi_plan_verify(job->minor_items, job->minor_count, period))
        return false;
    job->minor.used = (size_t)height;
    uint32_t block = wspi_heap_search(&pool->heap, WSPI_SMALL, job->minor.used, job->alignment);
    if (!block && wspi_grow_pool(pool, WSPI_SMALL, job->minor.used, job->alignment, true, &block))
        return false;
    job->minor.address = wspi_round_up(pool->heap.blocks[block].address, job->alignment);
    return true;
}

static span *span_of(const layout_job *job, uint64_t offset) {
    size_t low = 0, high = job->gap_count;
    while (low < high) {
        size_t middle = (low + high + 1) / 2;
        if (job->spans[middle].offset <= offset)
            low = middle;
        else
            high = middle - 1;
    }
    return &job->spans[low];
}

/* Finds memory for the top: what is at hand if it fits well, or else a new region. */
static bool settle_top(layout_job *job) {
    wsp_pool *pool = job->pool;
    span *top = &job->spans[job->gap_count];
    /* Addresses are free, so the top starts past any buffer that would be in its way. */
    if (top->paged && top->live_blocks > job->pinned_in_top) {
        size_t skipped = wspi_round_up(top->live_end, job->alignment) - top->address;
        top->address += skipped;
        top->size -= wspi_min(skipped, top->size);
    }
    size_t used = top->used, spare = used / (pool->learner->tape.exact && !job->varies ? 512 : 24);
    if (!used || (used <= top->size &&
                  (job->top_is_elastic || !wspi_may_tidy(pool) || top->size - used <= spare)))
        return true;
    /* Idle regions go first, so that the two are never held at once. */
    uint32_t block;
    if (wspi_release_idle(pool, 0, 1u << WSPI_LARGE, WSPI_WAIT_STREAM) ||
        wspi_grow_pool(pool, WSPI_LARGE, used, job->alignment, true, &block))
        return false;
    top->paged = pool->heap.blocks[block].paged;
    top->address = wspi_round_up(pool->heap.blocks[block].address, job->alignment);
    return true;
}

static int segment_order(const void *a, const void *b) {
    const wspi_segment *left = a, *right = b;
    return (left->address > right->address) - (left->address < right->address);
}

static int place_order(const void *a, const void *b) {
    const wspi_place *left = a, *right = b;
    if (left->address != right->address)
        return left->address > right->address ? 1 : -1;
    return (left->alloc_at > right->alloc_at) - (left->alloc_at < right->alloc_at);
}

static void add_segment(wspi_layout *layout, const span *home) {
    if (!home->used)
        return;
    layout->segments[layout->segment_count++] = (wspi_segment){home->address, home->used, 0};
    if (home->paged) {
        layout->paged_start =
            layout->paged_end ? wspi_min(layout->paged_start, home->address) : home->address;
        layout->paged_end = wspi_max(layout->paged_end, home->address + home->used);
    }
}

static bool write_layout(layout_job *job, wspi_layout *layout) {
    const wspi_tape *tape = &job->pool->learner->tape;
    for (const wspi_plan_item *item = job->items; item < job->items + job->planned; item++) {
        span *home = span_of(job, item->offset);
        home->used = wspi_max(home->used, (size_t)(item->offset + item->size - home->offset));
    }
    if (!(layout->segments = wspi_calloc(job->gap_count + 2, sizeof *layout->segments)) ||
        !(layout->places = wspi_calloc(job->planned + job->minor_count, sizeof *layout->places)) ||
        !(layout->limits = wspi_calloc(tape->slot_count, sizeof *layout->limits)) ||
        !settle_top(job) || !place_minor_items(job))
        return false;
    for (size_t i = 0; i <= job->gap_count; i++)
        add_segment(layout, &job->spans[i]);
    add_segment(layout, &job->minor);
    layout->has_lasting = job->has_lasting;
    const wspi_plan_item *major = job->items, *minor = job->minor_items;
    for (uint32_t i = 0; i < tape->slot_count; i++) {
        if (tape->slots[i].free_at == WSPI_NOWHERE)
            continue;
        bool is_minor = tape->slots[i].bytes < job->minor_bytes;
        const wspi_plan_item *item = is_minor ? minor++ : major++;
        const span *home = is_minor ? &job->minor : span_of(job, item->offset);
        layout->places[layout->place_count++] = (wspi_place){
            home->address + (size_t)(item->offset - home->offset), tape->slots[i].alloc_at, i};
        layout->limits[i] = (size_t)item->size - job->pool->padding_bytes;
    }
    qsort(layout->segments, layout->segment_count, sizeof *layout->segments, segment_order);
    qsort(layout->places, layout->place_count, sizeof *layout->places, place_order);
    /* A new top may have been cut from one of the gaps. */
    for (size_t i = 1; i < layout->segment_count; i++)
        if (layout->segments[i].address - layout->segments[i - 1].address <
            layout->segments[i - 1].size)
            return false;
    return true;
}

bool wspi_layout_make(wsp_pool *pool, wspi_layout *layout) {
    const wspi_tape *tape = &pool->learner->tape;
    layout_job job = {.pool = pool, .alignment = pool->granule_bytes};
    for (const wspi_slot *slot = tape->slots; slot < tape->slots + tape->slot_count; slot++) {
        if (slot->free_at == WSPI_NOWHERE) {
            job.has_lasting |= slot->bytes >= WSPI_SMALL_BYTES;
            continue;
        }
        job.planned++;
        job.varies |= slot->varies;
        job.staggers |= stagger_of(slot) && may_stagger(pool);
        job.alignment = wspi_max(job.alignment, (size_t)1 << slot->alignment_log);
    }
    if (!choose_sizes(&job))
        return false;
    choose_minor_slots(&job);
    bool made = find_spans(&job) &&
                (job.minor_items = wspi_calloc(job.minor_count, sizeof *job.minor_items)) &&
                (job.items = wspi_calloc(job.planned + job.gap_count + 1, sizeof *job.items)) &&
                place_items(&job) && job.height <= WSPI_MAX_BYTES && write_layout(&job, layout);
    if (!made)
        wspi_layout_destroy(layout);
    free(job.minor_items);
    free(job.items);
    free(job.spans);
    return made;
}

void wspi_layout_destroy(wspi_layout *layout) {
    free(layout->segments);
    free(layout->places);
    free(layout->limits);
    *layout = (wspi_layout){0};
}
