/* Placement by a level that rises through the address space.
 *
 * At any level, some spans of time are free. Each free span takes the best unplaced box that lies
 * within it, and what is left on either side does the same. Then the level rises to the next top
 * of a box, whose span joins its free neighbours. The cost does not depend on how many boxes are
 * live at once. A k-d tree over (first, end) finds the best box within a span. */
#include "plan/place.h"

#include <stdlib.h>
#include <string.h>

#define SKY_LEAF 8u
#define SKY_NONE UINT32_MAX

/* A box, or a subtree summed up over its unplaced boxes. */
typedef struct {
    uint64_t best; /* score << 32 | ~position in `points`; 0 if all are placed */
    uint64_t min_size;
    uint32_t max_first, min_end;
} sky_node;

typedef struct {
    uint32_t at[2]; /* first and end */
    uint32_t box;
} sky_point;

typedef struct {
    uint32_t first, end;
} sky_span;

typedef struct {
    uint64_t level;
    sky_span span;
} sky_top;

struct wspi_skyline {
    wspi_problem *problem;
    uint32_t leaves;   /* a power of two */
    sky_point *points; /* SKY_LEAF to a leaf */
    sky_node *singles; /* one for each point */
    sky_node *nodes;   /* a binary tree in an array, with the root at 1 */
    sky_top *tops;     /* a heap, lowest first */
    uint32_t top_count;
    uint32_t *span_end;   /* of the free span that starts at a section, or SKY_NONE */
    uint32_t *span_first; /* of the free span that ends before a section, or SKY_NONE */
    uint32_t *pending;    /* starts of the free spans still to fill at this level */
    uint32_t pending_count;
    uint64_t level, ceiling;
};

static const sky_node sky_empty = {0, UINT64_MAX, 0, UINT32_MAX};

/* ---- The tree ---- */

/* Moves the `nth` point along an axis into place, with none greater before it or less after. */
static void sky_select(sky_point *points, int32_t count, int32_t nth, int axis) {
    uint64_t random = 0;
    for (int32_t low = 0, high = count - 1; low < high;) {
        random = wspi_mix(random, (uint64_t)high);
        uint32_t pivot = points[low + (uint32_t)random % (uint32_t)(high - low + 1)].at[axis];
        int32_t i = low, j = high;
        while (i <= j) {
            while (points[i].at[axis] < pivot)
                i++;
            while (points[j].at[axis] > pivot)
                j--;
            if (i <= j) {
                sky_point moved = points[i];
                points[i++] = points[j];
                points[j--] = moved;
            }
        }
        if (nth <= j)
            high = j;
        else if (nth >= i)
            low = i;
        else
            return;
    }
}

static void sky_split(sky_point *points, uint32_t count, uint32_t room) {
    if (count <= SKY_LEAF)
        return;
    uint32_t half = room / 2;
    if (count > half) {
        uint32_t low[2] = {UINT32_MAX, UINT32_MAX}, high[2] = {0, 0};
        for (uint32_t i = 0; i < count; i++) {
            for (int axis = 0; axis < 2; axis++) {
                low[axis] = wspi_min(low[axis], points[i].at[axis]);
                high[axis] = wspi_max(high[axis], points[i].at[axis]);
            }
        }
        sky_select(points, count, half, high[1] - low[1] > high[0] - low[0]);
        sky_split(points + half, count - half, half);
    }
    sky_split(points, wspi_min(count, half), half);
}

WSPI_INLINE sky_node sky_sum(const sky_node *parts, unsigned count) {
    sky_node sum = parts[0];
    for (unsigned i = 1; i < count; i++) {
        sum.best = wspi_max64(sum.best, parts[i].best);
        sum.min_size = wspi_min64(sum.min_size, parts[i].min_size);
        sum.max_first = wspi_max(sum.max_first, parts[i].max_first);
        sum.min_end = wspi_min(sum.min_end, parts[i].min_end);
    }
    return sum;
}

static void sky_fill_tree(wspi_skyline *sky, const uint32_t *scores) {
    for (uint32_t i = 0; i < sky->leaves * SKY_LEAF; i++) {
        sky->singles[i] = sky_empty;
        if (i < sky->problem->movable) {
            const sky_point *point = &sky->points[i];
            sky->singles[i] =
                (sky_node){(uint64_t)scores[point->box] << 32 | (uint32_t)~i,
                           sky->problem->boxes[point->box].size, point->at[0], point->at[1]};
        }
    }
    for (size_t leaf = 0; leaf < sky->leaves; leaf++)
        sky->nodes[sky->leaves + leaf] = sky_sum(&sky->singles[leaf * SKY_LEAF], SKY_LEAF);
    for (size_t node = sky->leaves - 1; node; node--)
        sky->nodes[node] = sky_sum(&sky->nodes[2 * node], 2);
}

static void sky_remove(wspi_skyline *sky, uint32_t position) {
    size_t leaf = position / SKY_LEAF;
    sky->singles[position] = sky_empty;
    sky_node sum = sky_sum(&sky->singles[leaf * SKY_LEAF], SKY_LEAF);
    for (size_t node = sky->leaves + leaf; node; node /= 2) {
        sky_node pair[2] = {sum, sky->nodes[node ^ 1]};
        sky->nodes[node] = sum;
        sum = sky_sum(pair, 2);
    }
}

WSPI_INLINE bool sky_may_fit(const sky_node *node, sky_span span, uint64_t room) {
    return (node->max_first >= span.first) & (node->min_end <= span.end) & (node->min_size <= room);
}

WSPI_INLINE bool sky_fits(const wspi_skyline *sky, uint32_t position, sky_span span) {
    if (!sky_may_fit(&sky->singles[position], span, sky->ceiling - sky->level))
        return false;
    const wspi_box *box = &sky->problem->boxes[sky->points[position].box];
    return sky->ceiling == UINT64_MAX ||
           wspi_box_align(box, sky->level) + box->size <= sky->ceiling;
}

/* The best box within the span if it beats `best`, or else `best`. */
static uint64_t sky_find(const wspi_skyline *sky, sky_span span, uint64_t best) {
    uint64_t room = sky->ceiling - sky->level, visited = 0;
    uint32_t stack[64], depth = 0;
    stack[depth++] = 1;
    for (; depth; visited++) {
        size_t index = stack[--depth];
        const sky_node *node = &sky->nodes[index];
        if (node->best <= best)
            continue;
        if (sky_fits(sky, ~(uint32_t)node->best, span)) {
            best = node->best;
        } else if (index >= sky->leaves) {
            uint32_t first = (index - sky->leaves) * SKY_LEAF;
            for (uint32_t i = first; i < first + SKY_LEAF; i++)
                if ((sky->singles[i].best > best) & sky_may_fit(&sky->singles[i], span, room) &&
                    sky_fits(sky, i, span))
                    best = sky->singles[i].best;
        } else {
            size_t better = 2 * index + (sky->nodes[2 * index + 1].best == node->best);
            stack[depth] = better ^ 1;
            depth += sky_may_fit(&sky->nodes[better ^ 1], span, room);
            stack[depth] = better;
            depth += sky_may_fit(&sky->nodes[better], span, room);
        }
    }
    sky->problem->work += 10 * visited;
    return best;
}

/* ---- The tops of the placed boxes ---- */

static void sky_push_top(wspi_skyline *sky, sky_top top) {
    uint32_t i = sky->top_count++;
    for (; i && sky->tops[(i - 1) / 2].level > top.level; i = (i - 1) / 2)
        sky->tops[i] = sky->tops[(i - 1) / 2];
    sky->tops[i] = top;
}

static sky_span sky_pop_top(wspi_skyline *sky) {
    sky_span span = sky->tops[0].span;
    sky_top last = sky->tops[--sky->top_count];
    uint32_t i = 0;
    for (uint32_t child = 1; child < sky->top_count; i = child, child = 2 * i + 1) {
        child += sky->tops[child + 1].level < sky->tops[child].level;
        if (sky->tops[child].level >= last.level)
            break;
        sky->tops[i] = sky->tops[child];
    }
    sky->tops[i] = last;
    return span;
}

/* ---- Free spans. In cyclic time one may wrap, and its end then lies past the last section. ----
 */

static uint32_t sky_wrap(const wspi_skyline *sky, uint32_t section) {
    uint32_t sections = sky->problem->sections;
    return sky->problem->wraps && section >= sections ? section - sections : section;
}

static void sky_open(wspi_skyline *sky, uint32_t first, uint32_t length) {
    if (!length)
        return;
    first = sky_wrap(sky, first);
    sky->span_end[first] = first + length;
    sky->span_first[sky_wrap(sky, first + length)] = first;
    sky->pending[sky->pending_count++] = first;
}

/* Returns the length of the span. */
static uint32_t sky_close(wspi_skyline *sky, uint32_t first) {
    uint32_t end = sky->span_end[first];
    sky->span_end[first] = sky->span_first[sky_wrap(sky, end)] = SKY_NONE;
    return end - first;
}

static void sky_release(wspi_skyline *sky, sky_span span) {
    uint32_t first = span.first, length = span.end - span.first, after = sky_wrap(sky, span.end);
    if (sky->span_first[first] != SKY_NONE) {
        first = sky->span_first[first];
        length += sky_close(sky, first);
    }
    if (sky->span_end[after] != SKY_NONE)
        length += sky_close(sky, after);
    sky_open(sky, length == sky->problem->sections ? 0 : first, length);
}

static void sky_fill_span(wspi_skyline *sky, sky_span span, uint64_t *offsets) {
    uint32_t sections = sky->problem->sections, length = span.end - span.first;
    bool whole = length == sections;
    uint64_t best = sky_find(sky, whole ? (sky_span){0, 2 * sections} : span, 0);
    if (span.end > sections)
        best = sky_find(sky, (sky_span){0, span.end - sections}, best);
    if (!best)
        return;

    uint32_t position = ~(uint32_t)best, index = sky->points[position].box;
    const wspi_box *box = &sky->problem->boxes[index];
    offsets[index] = wspi_box_align(box, sky->level);
    sky_remove(sky, position);
    sky_push_top(sky, (sky_top){offsets[index] + box->size, {box->first, box->end}});

    sky_close(sky, span.first);
    if (whole && sky->problem->wraps)
        span.first = box->first; /* a ring has no ends, so it is left in one piece */
    uint32_t before = box->first - span.first + (box->first < span.first ? sections : 0);
    sky_open(sky, span.first, before);
    sky_open(sky, box->end, length - before - (box->end - box->first));
}

void wspi_skyline_place(wspi_skyline *sky, const uint32_t *scores, uint64_t *offsets) {
    wspi_problem *problem = sky->problem;
    sky_fill_tree(sky, scores);
    memset(sky->span_end, 0xFF, 2 * ((size_t)problem->sections + 1) * sizeof *sky->span_end);
    sky->level = sky->top_count = sky->pending_count = 0;
    sky_open(sky, 0, problem->sections);

    for (uint32_t wall = problem->movable; sky->nodes[1].best;) {
        sky->ceiling = wall < problem->count ? problem->offsets[wall] : UINT64_MAX;
        while (sky->pending_count) {
            uint32_t first = sky->pending[--sky->pending_count];
            if (sky->span_end[first] != SKY_NONE)
                sky_fill_span(sky, (sky_span){first, sky->span_end[first]}, offsets);
        }
        if (sky->top_count) {
            sky->level = sky->tops[0].level;
            while (sky->top_count && sky->tops[0].level == sky->level)
                sky_release(sky, sky_pop_top(sky));
        } else { /* all time is free, and nothing more fits under this wall */
            sky->level = sky->ceiling + problem->boxes[wall++].size;
            sky->pending[sky->pending_count++] = 0;
        }
    }
    problem->work += 100 * (uint64_t)problem->count;
}

wspi_skyline *wspi_skyline_create(wspi_problem *problem) {
    wspi_skyline *sky = wspi_calloc(1, sizeof *sky);
    if (!sky)
        return NULL;
    size_t count = problem->movable, edges = (size_t)problem->sections + 1;
    sky->problem = problem;
    for (sky->leaves = 1; sky->leaves * SKY_LEAF < count;)
        sky->leaves *= 2;
    sky->points = wspi_calloc(count + 1, sizeof *sky->points);
    sky->nodes = wspi_calloc((2 + SKY_LEAF) * (size_t)sky->leaves, sizeof *sky->nodes);
    sky->tops = wspi_calloc(edges, sizeof *sky->tops);
    sky->span_end = wspi_calloc(4 * edges, sizeof *sky->span_end);
    if (!sky->points || !sky->nodes || !sky->tops || !sky->span_end) {
        wspi_skyline_destroy(sky);
        return NULL;
    }
    sky->singles = sky->nodes + 2 * (size_t)sky->leaves;
    sky->span_first = sky->span_end + edges;
    sky->pending = sky->span_first + edges;
    for (uint32_t i = 0; i < count; i++)
        sky->points[i] = (sky_point){{problem->boxes[i].first, problem->boxes[i].end}, i};
    sky_split(sky->points, count, sky->leaves * SKY_LEAF);
    return sky;
}

void wspi_skyline_destroy(wspi_skyline *sky) {
    if (!sky)
        return;
    free(sky->points);
    free(sky->nodes);
    free(sky->tops);
    free(sky->span_end);
    free(sky);
}
