/* Names buffers, and prints those that were live at the peak. */
#include <wspool/inspect.h>

#include <stdio.h>

static void print_buffer(void *user, const wsp_buffer_info *buffer) {
    fprintf(user, "%8zu  %s\n", buffer->bytes, buffer->name);
}

int main(void) {
    wsp_device *host;
    wsp_pool *pool;
    if (wsp_device_open("host", &host) || wsp_pool_create(host, NULL, &pool))
        return fprintf(stderr, "%s\n", wsp_last_error()), 1;
    wsp_device_close(host);

    void *input = wsp_alloc_with(pool, 4096, 0, 0, "input");
    wsp_scope_push("layer3");
    wsp_scope_push("attention");
    wsp_free(pool, wsp_alloc_with(pool, 65536, 0, 0, "scores"));
    wsp_scope_pop();
    wsp_free(pool, wsp_alloc_with(pool, 16384, 0, 0, "hidden"));
    wsp_scope_pop();
    wsp_free(pool, input);

    return wsp_list_peak(pool, print_buffer, stdout) || wsp_pool_destroy(pool);
}
