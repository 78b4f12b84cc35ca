/* Records a pool's calls, then replays them on a device that needs no memory. */
#include <wspool/trace.h>

#include <stdio.h>

static wsp_status record(wsp_pool *pool, const char *path) {
    wsp_recorder *recorder;
    wsp_status status = wsp_record(pool, path, &recorder);
    if (status)
        return status;
    for (int step = 0; step < 6; step++) {
        wsp_free(pool, wsp_alloc_with(pool, 1 << 20, 0, 0, "scores"));
        wsp_step(pool);
    }
    return wsp_record_stop(recorder);
}

static wsp_status replay(wsp_pool *pool, const char *path) {
    wsp_trace *trace = NULL;
    wsp_replay_result result = {.struct_size = sizeof result};
    wsp_status status = wsp_trace_read(path, &trace);
    if (!status && !(status = wsp_replay(trace, pool, NULL, &result)))
        printf("%llu bytes held once warm\n", (unsigned long long)result.steady_held_bytes);
    wsp_trace_destroy(trace);
    return status;
}

int main(void) {
    const char *path = "example-trace.csv";
    wsp_device *host = NULL, *simulated = NULL;
    wsp_pool *real = NULL, *model = NULL;
    bool failed = wsp_device_open("host", &host) || wsp_pool_create(host, NULL, &real) ||
                  record(real, path) || wsp_device_open_simulated(&simulated) ||
                  wsp_pool_create(simulated, NULL, &model) || replay(model, path);
    if (failed)
        fprintf(stderr, "%s\n", wsp_last_error());
    remove(path);
    wsp_pool_destroy(real);
    wsp_pool_destroy(model);
    wsp_device_close(host);
    wsp_device_close(simulated);
    return failed;
}
