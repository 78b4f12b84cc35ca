/* Learns a plan, saves it, and starts a second pool from it. */
#include <stdio.h>
#include <wspool/wspool.h>

static void run_step(wsp_pool *pool) {
    void *input = wsp_alloc(pool, 1 << 20);
    for (size_t layer = 1; layer <= 8; layer++) {
        void *output = wsp_alloc(pool, (1 + layer % 3) << 20);
        wsp_free(pool, input);
        input = output;
    }
    wsp_free(pool, input);
    wsp_step(pool);
}

int main(void) {
    wsp_device *host;
    wsp_pool *first, *second;
    if (wsp_device_open("host", &host) || wsp_pool_create(host, NULL, &first) ||
        wsp_pool_create(host, NULL, &second))
        return puts(wsp_last_error()), 1;
    for (int step = 0; step < 4; step++)
        run_step(first);
    if (wsp_save_plan(first, "example.plan") || wsp_load_plan(second, "example.plan"))
        return puts(wsp_last_error()), 1;

    run_step(second);
    wsp_stats stats = {.struct_size = sizeof stats};
    wsp_pool_stats(second, &stats);
    printf("the plan served %d of the first step's %d requests\n", (int)stats.plan_hits,
           (int)stats.allocations);

    wsp_device_close(host);
    return remove("example.plan") || wsp_pool_destroy(first) || wsp_pool_destroy(second) ||
           stats.plan_hits == 0;
}
