#include "programs.h"

static void add(program *step, size_t id, size_t bytes) {
    step->calls[step->count++] = (call){id, bytes};
}

program network(size_t layers, size_t unit_bytes, bool training) {
    program step = {0};
    add(&step, 0, 24);
    for (size_t i = 0; i < layers; i++) {
        add(&step, 1, (3 + i % 4) * unit_bytes);
        add(&step, 2, 100 + i);
        add(&step, 10 + i, (1 + i * 7 % 3) * unit_bytes);
        add(&step, 1, 0);
        add(&step, 2, 0);
        if (!training && i)
            add(&step, 9 + i, 0);
    }
    for (size_t i = layers; training && i-- > 0;) {
        add(&step, 3 + i % 2, (2 + i % 3) * unit_bytes);
        add(&step, 10 + i, 0);
        if (i + 1 < layers)
            add(&step, 3 + (i + 1) % 2, 0);
    }
    add(&step, training ? 3 : 9 + layers, 0);
    add(&step, 0, 0);
    return step;
}

void run_step(shadow *model, const program *step, bool marked) {
    for (const call *next = step->calls; next < step->calls + step->count; next++) {
        if (next->bytes)
            shadow_alloc(model, next->id, next->bytes, 0);
        else
            shadow_free(model, next->id);
    }
    if (marked)
        CHECK_OK(wsp_step(model->pool));
}

void run_steps(shadow *model, const program *step, size_t count, bool marked) {
    while (count--)
        run_step(model, step, marked);
}

void check_planned(shadow *model, const program *step, size_t count, bool marked) {
    wsp_stats before = stats_of(model->pool);
    run_steps(model, step, count, marked);
    wsp_stats after = stats_of(model->pool);
    CHECK(after.plan_active);
    CHECK_EQ(after.plan_hits - before.plan_hits, after.allocations - before.allocations);
    CHECK_EQ(after.device_allocs + after.device_frees, before.device_allocs + before.device_frees);
}
