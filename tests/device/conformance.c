/* What holds on every device through every interface. */
#include "conformance.h"

#include <stdio.h>
#include <string.h>

static const subject *on;
static const interface *via;
static wsp_device *device;
static void *self;

static wsp_device *open_device(void) {
    return on->open(on);
}

/* Runs `body` on a fresh instance of each pair. The line printed last names a pair that fails. */
static void for_each_pair(void (*body)(void)) {
    size_t present = 0;
    for (on = subjects; on < subjects + subject_count; on++) {
        wsp_device *probe = open_device();
        if (!probe) {
            printf("     skip %s: %s\n", on->label, wsp_last_error());
            continue;
        }
        wsp_device_close(probe);
        present++;
        printf("     %s:", on->label);
        for (via = interfaces; via < interfaces + interface_count; via++) {
            printf(" %s", via->label);
            fflush(stdout);
            self = via->open(open_device, &device);
            body();
            CHECK_OK(via->close(self));
            if (on->closed)
                on->closed(on);
        }
        putchar('\n');
    }
    if (!present)
        SKIP("no device opens");
}

#define CONFORMS(name) TEST_THROUGH(for_each_pair, name, (void))

typedef struct {
    char *ptr;
    size_t bytes;
    uint8_t value;
} buffer;

static buffer filled(void *ptr, size_t bytes, uint8_t value) {
    CHECK(ptr);
    CHECK_EQ((uintptr_t)ptr % on->granule_bytes, 0);
    on->fill(on, device, ptr, bytes, value);
    return (buffer){ptr, bytes, value};
}

static buffer take(size_t bytes, uint8_t value) {
    return filled(via->alloc(self, bytes), bytes, value);
}

static void give_back_intact(buffer given) {
    CHECK(on->holds(on, device, given.ptr, given.bytes, given.value));
    CHECK_OK(via->free(self, given.ptr));
}

static bool apart(buffer a, buffer b) {
    return (uintptr_t)a.ptr + a.bytes + on->padding_bytes <= (uintptr_t)b.ptr ||
           (uintptr_t)b.ptr + b.bytes + on->padding_bytes <= (uintptr_t)a.ptr;
}

static size_t at_most(size_t wanted) {
    return via->order == ONE_AT_A_TIME ? 1 : wanted;
}

CONFORMS(live_buffers_are_aligned_apart_and_keep_their_bytes) {
    buffer live[24];
    size_t count = 0;
    uint64_t seed = 1;
    for (unsigned call = 1; call <= 300; call++) {
        if (count == at_most(24) || (count && check_random(&seed) % 5 < 2)) {
            size_t i = via->order == ANY_ORDER ? check_random(&seed) % count : count - 1;
            give_back_intact(live[i]);
            live[i] = live[--count];
            continue;
        }
        size_t scale = (size_t)1 << check_random(&seed) % 22;
        buffer made = take(1 + check_random(&seed) % scale, (uint8_t)(1 + call % 200));
        for (size_t i = 0; i < count; i++)
            CHECK(apart(made, live[i]));
        live[count++] = made;
    }
    while (count)
        give_back_intact(live[--count]);
}

CONFORMS(a_buffer_may_be_freed_while_its_work_is_queued) {
    for (size_t bytes = 300 * KIB; bytes < 12 * MIB; bytes *= 3)
        CHECK_OK(via->free(self, take(bytes, 1).ptr));
    give_back_intact(take(MIB, 2));
    CHECK_OK(via->free(self, take(MIB, 3).ptr));
}

static void run_step(void) {
    static const size_t sizes[] = {3 * MIB, 100, 70 * KIB, MIB + 1, 4 * KIB};
    void *live[5];
    size_t count = 0;
    for (size_t i = 0; i < 5; i++) {
        if (count == at_most(5))
            CHECK_OK(via->free(self, live[--count]));
        CHECK(live[count++] = via->alloc(self, sizes[i]));
    }
    while (count)
        CHECK_OK(via->free(self, live[--count]));
}

CONFORMS(a_warm_loop_makes_no_driver_call) {
#ifdef SANITIZED /* freed host buffers then wait in a quarantine, and the loop is no loop */
    if (!strncmp(on->label, "host", 4))
        return;
#endif
    for (int step = 0; step < 2000; step++)
        run_step();
    wsp_stats before = via->stats(self);
    size_t calls = on->calls ? on->calls(on) : 0;
    for (int step = 0; step < 2000; step++)
        run_step();
    CHECK_EQ(on->calls ? on->calls(on) : 0, calls);
    wsp_stats after = via->stats(self);
    CHECK_EQ(after.device_allocs + after.device_frees, before.device_allocs + before.device_frees);
}

CONFORMS(a_size_that_overflows_is_an_error_and_changes_nothing) {
    buffer kept = take(1000, 7);
    static const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 31, SIZE_MAX - 4095, SIZE_MAX / 2};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        wsp_set_error(WSP_OK, "%s", "");
        CHECK(!via->alloc(self, sizes[i]));
        CHECK(wsp_last_status() != WSP_OK && *wsp_last_error());
    }
    give_back_intact(kept);
}

CONFORMS(a_wrong_pointer_is_an_error_and_changes_nothing) {
    if (!via->wrong_pointer)
        return;
    buffer first = take(8 * KIB, 1), second = take(8 * KIB, 2);
    CHECK_EQ(via->free(self, second.ptr + 256), via->wrong_pointer);
    CHECK_EQ(via->free(self, &first), via->wrong_pointer);
    give_back_intact(second);
    CHECK_EQ(via->free(self, second.ptr), via->wrong_pointer);
    give_back_intact(first);
}

CONFORMS(closing_with_a_live_buffer_is_refused) {
    if (via->order == ONE_AT_A_TIME)
        return;
    buffer kept = take(5000, 9);
    CHECK_EQ(via->close(self), WSP_E_IN_USE);
    give_back_intact(kept);
}

CONFORMS(any_alignment_is_kept) {
    if (!via->aligns)
        return;
    buffer live[8];
    for (size_t i = 0; i < 8; i++) {
        size_t alignment = i % 2 ? (i % 4 == 1 ? 4 * KIB : 2 * MIB) : 0;
        size_t bytes = i < 4 ? 333 : MIB + 333;
        live[i] = filled(via->alloc_with(self, bytes, alignment, 0), bytes, (uint8_t)(i + 1));
        CHECK_EQ((uintptr_t)live[i].ptr & (alignment ? alignment - 1 : 0), 0);
    }
    for (size_t i = 8; i--;)
        give_back_intact(live[i]);
}

CONFORMS(a_zeroed_buffer_is_zero_where_memory_is_reused) {
    if (!via->zeroes || on->has_no_bytes)
        return;
    for (size_t bytes = 77; bytes < 8 * MIB; bytes = bytes * 37 + 1) {
        CHECK_OK(via->free(self, take(bytes, 0xFF).ptr));
        void *ptr = via->alloc_with(self, bytes, 0, WSP_ZEROED);
        CHECK(ptr);
        give_back_intact((buffer){ptr, bytes, 0});
    }
}

CONFORMS(a_resize_keeps_the_bytes) {
    if (!via->resize || on->has_no_bytes)
        return;
    buffer moving = take(1000, 5), neighbour = take(1000, 6);
    for (size_t bytes = 3000; bytes < 16 * MIB; bytes *= 7) {
        void *ptr = via->resize(self, moving.ptr, bytes);
        CHECK(ptr && on->holds(on, device, ptr, moving.bytes, moving.value));
        moving = filled(ptr, bytes, moving.value + 2);
    }
    give_back_intact(moving);
    give_back_intact(neighbour);
}

CONFORMS(trimming_waits_for_queued_work_and_gives_everything_back) {
    if (!via->trim)
        return;
    CHECK_OK(via->free(self, take(100, 1).ptr));
    CHECK_OK(via->free(self, take(5 * MIB, 2).ptr));
    CHECK_OK(via->trim(self));
    CHECK_EQ(via->stats(self).held_bytes, 0);
    give_back_intact(take(5 * MIB, 3));
}

CONFORMS(a_request_past_the_limit_fails_and_the_next_one_works) {
    if (!via->set_limit)
        return;
    CHECK_OK(via->set_limit(self, 20 * MIB));
    CHECK_OK(via->free(self, take(5 * MIB, 1).ptr));
    CHECK_NULL(via->alloc(self, 40 * MIB), WSP_E_OUT_OF_MEMORY, "limit");
    give_back_intact(take(9 * MIB, 2));
    CHECK_LE(via->stats(self).peak_held_bytes, 20 * MIB);
}
