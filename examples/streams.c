/* A buffer used on two streams, and a captured graph. The device is a stand-in for a driver: its
 * queued work ends when the program says so. */
#include <wspool/streams.h>

#include <stdio.h>
#include <stdlib.h>

static bool work_has_ended;

static void *take(void *context, size_t bytes, size_t alignment) {
    (void)context;
    return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}

static void give(void *context, void *ptr, size_t bytes) {
    (void)context, (void)bytes;
    free(ptr);
}

static wsp_status record(void *context, void *stream, void **fence) {
    (void)context;
    *fence = stream;
    return WSP_OK;
}

static wsp_status query(void *context, void *fence, bool *passed) {
    (void)context, (void)fence;
    *passed = work_has_ended;
    return WSP_OK;
}

static wsp_status wait_for(void *context, void *fence) {
    (void)context, (void)fence;
    work_has_ended = true;
    return WSP_OK;
}

static void destroy(void *context, void *fence) {
    (void)context, (void)fence;
}

static bool use_on_two_streams(wsp_shared *shared, void *compute, void *transfer) {
    void *result = wsp_shared_alloc(shared, 1 << 20, compute);
    /* Queue a kernel on `compute`, make `transfer` wait for it, and queue a copy there. */
    wsp_shared_use_on_stream(shared, result, transfer);
    wsp_shared_free(shared, result);

    void *next = wsp_shared_alloc(shared, 1 << 20, compute);
    bool kept = next != result; /* the copy has not run yet */
    wsp_shared_free(shared, next);
    wsp_shared_forget_stream(shared, transfer); /* before destroying the stream */
    return kept;
}

static bool capture_a_graph(wsp_shared *shared, void *stream) {
    wsp_graph *graph;
    if (wsp_shared_capture_begin(shared, stream, &graph))
        return false;
    /* Begin the driver's capture. */
    void *temporary = wsp_shared_alloc(shared, 1 << 20, stream);
    wsp_shared_free(shared, temporary);
    /* End the driver's capture. */
    wsp_capture_end(graph);

    void *other = wsp_shared_alloc(shared, 1 << 20, stream);
    bool kept = other != temporary; /* every launch writes there */
    wsp_shared_free(shared, other);
    wsp_graph_release(graph); /* after the last launch is queued */
    return kept;
}

int main(void) {
    wsp_device_ops ops = {.struct_size = sizeof ops,
                          .alloc = take,
                          .free = give,
                          .fence_record = record,
                          .fence_query = query,
                          .fence_wait = wait_for,
                          .fence_destroy = destroy};
    wsp_device *device;
    wsp_shared *shared;
    if (wsp_device_custom(&ops, &device) || wsp_shared_create(device, NULL, &shared))
        return fprintf(stderr, "%s\n", wsp_last_error()), 1;
    wsp_device_close(device);

    char compute, transfer; /* their addresses stand for stream handles */
    return !use_on_two_streams(shared, &compute, &transfer) || !capture_a_graph(shared, &compute) ||
           wsp_shared_destroy(shared);
}
