/* All four policies are a set of free blocks ordered by (size, address), plus rules for
 * rounding, splitting and growth. The set is a treap for each of many narrow size classes, under
 * a bitmap, so that the trees stay shallow with millions of blocks. Blocks live in one array and
 * link by index; index 0 is "none". */
#include "policy.h"

#include <stdlib.h>

#define MIB ((uint64_t)1 << 20)
#define MAX_HELD_BYTES ((uint64_t)1 << 62)

typedef struct {
    uint64_t address, bytes;
    uint32_t left, right;   /* in the treap; `left` also links spare records */
    uint32_t before, after; /* neighbours in the region */
    bool is_free, is_small;
} block;

enum {
    CLASS_BITS = 12, /* 4096 classes for each power of two */
    CLASSES = 64 << CLASS_BITS
};

typedef struct {
    uint64_t top, middle[64], bottom[CLASSES / 64]; /* a bit is set if anything is below it */
    uint32_t roots[CLASSES];
} free_set;

struct policy {
    policy_kind kind;
    policy_usage usage;
    block *blocks;
    uint32_t count, capacity, spare;
    uint32_t top;     /* best fit: the block at the end of the range */
    free_set sets[2]; /* by is_small, which only PyTorch's policy sets */
};

const char *policy_name(policy_kind kind) {
    static const char *const names[] = {"sorted list", "by size", "PyTorch CUDA", "best fit"};
    return names[kind];
}

const char *policy_summary(policy_kind kind) {
    static const char *const summaries[] = {
        "TVM's workspace pool: whole blocks rounded to 4 KiB, the smallest that fits",
        "A shape-keyed cache: one free list for each exact size, with no cap",
        "The caching allocator's defaults: best fit in 2 MiB, 20 MiB and larger regions",
        "Splitting and merging in one endless range, which needs virtual memory"};
    return summaries[kind];
}

/* ---- The ordered set ---- */

static unsigned lowest_bit(uint64_t word) {
    return (unsigned)__builtin_ctzll(word);
}

static unsigned highest_bit(uint64_t word) {
    return 63u - (unsigned)__builtin_clzll(word);
}

static uint64_t bit(unsigned index) {
    return (uint64_t)1 << index % 64;
}

static uint64_t bits_above(uint64_t word, unsigned index) {
    return word & ~(bit(index) * 2 - 1);
}

/* The cache by size needs no order between sizes, and has the most of them, so it hashes. */
static unsigned size_class(const policy *pool, uint64_t bytes) {
    if (pool->kind == POLICY_BY_SIZE)
        return (unsigned)(bytes * 0x9E3779B97F4A7C15u >> 40) % CLASSES;
    unsigned power = highest_bit(bytes);
    return power << CLASS_BITS | (unsigned)(bytes << (63 - power) << 1 >> (64 - CLASS_BITS));
}

/* The first class above `class` that has a block, or CLASSES. */
static unsigned next_class(const free_set *set, unsigned class) {
    unsigned word = class / 64, group = word / 64;
    uint64_t bottom = bits_above(set->bottom[word], class);
    if (!bottom) {
        uint64_t middle = bits_above(set->middle[group], word);
        if (!middle) {
            if (!bits_above(set->top, group))
                return CLASSES;
            group = lowest_bit(bits_above(set->top, group));
            middle = set->middle[group];
        }
        word = group * 64 + lowest_bit(middle);
        bottom = set->bottom[word];
    }
    return word * 64 + lowest_bit(bottom);
}

static uint32_t priority(uint32_t index) {
    index *= 0x9E3779B1u;
    return (index ^ (index >> 15)) * 0x85EBCA6Bu;
}

static bool precedes(const block *a, const block *b) {
    return a->bytes != b->bytes ? a->bytes < b->bytes : a->address < b->address;
}

static void set_insert(policy *pool, uint32_t index) {
    block *blocks = pool->blocks, *added = &blocks[index];
    free_set *set = &pool->sets[added->is_small];
    unsigned class = size_class(pool, added->bytes);
    uint32_t *link = &set->roots[class];
    while (*link && priority(*link) > priority(index))
        link = precedes(added, &blocks[*link]) ? &blocks[*link].left : &blocks[*link].right;

    uint32_t rest = *link, *left = &added->left, *right = &added->right;
    while (rest) {
        if (precedes(&blocks[rest], added)) {
            *left = rest;
            left = &blocks[rest].right;
            rest = *left;
        } else {
            *right = rest;
            right = &blocks[rest].left;
            rest = *right;
        }
    }
    *left = *right = 0;
    *link = index;
    added->is_free = true;
    set->bottom[class / 64] |= bit(class);
    set->middle[class / 4096] |= bit(class / 64);
    set->top |= bit(class / 4096);
}

static void set_remove(policy *pool, uint32_t index) {
    block *blocks = pool->blocks, *gone = &blocks[index];
    free_set *set = &pool->sets[gone->is_small];
    unsigned class = size_class(pool, gone->bytes);
    uint32_t *link = &set->roots[class];
    while (*link != index)
        link = precedes(gone, &blocks[*link]) ? &blocks[*link].left : &blocks[*link].right;

    uint32_t left = gone->left, right = gone->right;
    while (left && right) {
        if (priority(left) > priority(right)) {
            *link = left;
            link = &blocks[left].right;
            left = *link;
        } else {
            *link = right;
            link = &blocks[right].left;
            right = *link;
        }
    }
    *link = left ? left : right;
    gone->is_free = false;
    if (!set->roots[class])
        set->bottom[class / 64] &= ~bit(class);
    if (!set->bottom[class / 64])
        set->middle[class / 4096] &= ~bit(class / 64);
    if (!set->middle[class / 4096])
        set->top &= ~bit(class / 4096);
}

static uint32_t tree_fit(const policy *pool, uint32_t at, uint64_t bytes) {
    uint32_t best = 0;
    while (at) {
        bool fits = pool->blocks[at].bytes >= bytes;
        best = fits ? at : best;
        at = fits ? pool->blocks[at].left : pool->blocks[at].right;
    }
    return best;
}

static uint32_t smallest_fit(const policy *pool, bool is_small, uint64_t bytes) {
    const free_set *set = &pool->sets[is_small];
    unsigned class = size_class(pool, bytes);
    uint32_t best = tree_fit(pool, set->roots[class], bytes);
    if (best)
        return best;
    class = next_class(set, class);
    return class < CLASSES ? tree_fit(pool, set->roots[class], bytes) : 0;
}

static uint32_t largest_free(const policy *pool) {
    const free_set *set = &pool->sets[0];
    if (!set->top)
        return 0;
    unsigned group = highest_bit(set->top), word = group * 64 + highest_bit(set->middle[group]);
    uint32_t at = set->roots[word * 64 + highest_bit(set->bottom[word])];
    while (pool->blocks[at].right)
        at = pool->blocks[at].right;
    return at;
}

/* ---- Blocks ---- */

/* One request makes at most two records, so nothing after this can fail. */
static bool reserve_records(policy *pool) {
    if (pool->count + 2 <= pool->capacity)
        return true;
    size_t capacity = pool->capacity ? (size_t)pool->capacity * 2 : 256;
    if (capacity > UINT32_MAX || capacity > SIZE_MAX / sizeof(block))
        return false;
    block *blocks = realloc(pool->blocks, capacity * sizeof(block));
    if (!blocks)
        return false;
    pool->blocks = blocks;
    pool->capacity = (uint32_t)capacity;
    return true;
}

static uint32_t new_record(policy *pool, block value) {
    uint32_t index = pool->spare ? pool->spare : pool->count++;
    if (pool->spare)
        pool->spare = pool->blocks[index].left;
    pool->blocks[index] = value;
    return index;
}

static void take_from_device(policy *pool, uint64_t bytes) {
    pool->usage.held_bytes += bytes;
    pool->usage.device_calls++;
}

static uint32_t new_region(policy *pool, uint64_t bytes, bool is_small) {
    block region = {.address = pool->usage.held_bytes, .bytes = bytes, .is_small = is_small};
    take_from_device(pool, bytes);
    return new_record(pool, region);
}

/* Frees all of the block after its first `bytes`. */
static void split(policy *pool, uint32_t index, uint64_t bytes) {
    block *head = &pool->blocks[index];
    uint32_t rest = new_record(pool, (block){.address = head->address + bytes,
                                             .bytes = head->bytes - bytes,
                                             .before = index,
                                             .after = head->after,
                                             .is_small = head->is_small});
    if (head->after)
        pool->blocks[head->after].before = rest;
    if (pool->top == index)
        pool->top = rest;
    head->after = rest;
    head->bytes = bytes;
    set_insert(pool, rest);
}

static void absorb_next(policy *pool, uint32_t index) {
    block *head = &pool->blocks[index];
    uint32_t next = head->after;
    head->bytes += pool->blocks[next].bytes;
    head->after = pool->blocks[next].after;
    if (head->after)
        pool->blocks[head->after].before = index;
    if (pool->top == next)
        pool->top = index;
    pool->blocks[next].left = pool->spare;
    pool->spare = next;
}

/* ---- The policies ---- */

static uint64_t round_up(uint64_t bytes, uint64_t unit) {
    return (bytes + unit - 1) & ~(unit - 1);
}

static uint32_t alloc_sorted_list(policy *pool, uint64_t bytes) {
    bytes = round_up(bytes, 4096);
    uint32_t index = smallest_fit(pool, false, bytes);
    if (!index)
        index = largest_free(pool);
    if (!index)
        return new_region(pool, bytes, false);
    set_remove(pool, index);
    block *found = &pool->blocks[index];
    if (found->bytes < bytes) {
        pool->usage.device_calls++; /* frees the block that is too small */
        take_from_device(pool, bytes - found->bytes);
        found->bytes = bytes;
    }
    return index;
}

static uint32_t alloc_by_size(policy *pool, uint64_t bytes) {
    uint32_t index = tree_fit(pool, pool->sets[0].roots[size_class(pool, bytes)], bytes);
    if (!index || pool->blocks[index].bytes != bytes)
        return new_region(pool, bytes, false);
    set_remove(pool, index);
    return index;
}

static uint32_t alloc_pytorch_cuda(policy *pool, uint64_t bytes) {
    bytes = round_up(bytes, 512);
    bool is_small = bytes <= MIB;
    uint32_t index = smallest_fit(pool, is_small, bytes);
    if (index)
        set_remove(pool, index);
    else if (is_small)
        index = new_region(pool, 2 * MIB, true);
    else
        index = new_region(pool, bytes < 10 * MIB ? 20 * MIB : round_up(bytes, 2 * MIB), false);
    if (pool->blocks[index].bytes - bytes > (is_small ? 0 : MIB))
        split(pool, index, bytes);
    return index;
}

/* The free block at the top is endless, so any hole that fits is a better fit. Its recorded
 * size only reaches the high-water mark. */
static uint32_t alloc_best_fit(policy *pool, uint64_t bytes) {
    bytes = round_up(bytes, 64);
    uint32_t top = pool->top;
    bool top_is_free = top && pool->blocks[top].is_free;
    if (top_is_free)
        set_remove(pool, top);
    uint32_t index = smallest_fit(pool, false, bytes);
    if (index) {
        set_remove(pool, index);
        if (top_is_free)
            set_insert(pool, top);
    } else if (top_is_free) {
        index = top;
        if (pool->blocks[top].bytes < bytes) {
            take_from_device(pool, bytes - pool->blocks[top].bytes);
            pool->blocks[top].bytes = bytes;
        }
    } else {
        index = pool->top = new_region(pool, bytes, false);
        pool->blocks[index].before = top;
        if (top)
            pool->blocks[top].after = index;
    }
    if (pool->blocks[index].bytes > bytes)
        split(pool, index, bytes);
    return index;
}

policy *policy_create(policy_kind kind) {
    policy *pool = calloc(1, sizeof *pool);
    if (pool) {
        pool->kind = kind;
        pool->count = 1;
    }
    return pool;
}

void policy_destroy(policy *pool) {
    if (pool)
        free(pool->blocks);
    free(pool);
}

uint32_t policy_alloc(policy *pool, uint64_t bytes) {
    static uint32_t (*const rules[])(policy *, uint64_t) = {alloc_sorted_list, alloc_by_size,
                                                            alloc_pytorch_cuda, alloc_best_fit};
    if (bytes > MAX_HELD_BYTES || pool->usage.held_bytes + bytes > MAX_HELD_BYTES ||
        !reserve_records(pool))
        return 0;
    return rules[pool->kind](pool, bytes ? bytes : 1);
}

/* Blocks that were never split have no neighbours, so this serves all four policies. */
void policy_free(policy *pool, uint32_t handle) {
    uint32_t before = pool->blocks[handle].before, after = pool->blocks[handle].after;
    if (after && pool->blocks[after].is_free) {
        set_remove(pool, after);
        absorb_next(pool, handle);
    }
    if (before && pool->blocks[before].is_free) {
        set_remove(pool, before);
        absorb_next(pool, before);
        handle = before;
    }
    set_insert(pool, handle);
}

void policy_prefetch(const policy *pool, uint32_t handle, bool neighbours) {
    if (!handle)
        return;
    const block *soon = &pool->blocks[handle];
    __builtin_prefetch(soon);
    if (neighbours) {
        __builtin_prefetch(&pool->blocks[soon->before]);
        __builtin_prefetch(&pool->blocks[soon->after]);
        __builtin_prefetch(&pool->sets[soon->is_small].roots[size_class(pool, soon->bytes)]);
    }
}

uint64_t policy_address(const policy *pool, uint32_t handle) {
    return pool->blocks[handle].address;
}

policy_usage policy_used(const policy *pool) {
    return pool->usage;
}
