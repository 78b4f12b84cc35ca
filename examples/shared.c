/* A loader thread fills a batch and exits; the main thread uses the batch and frees it. */
#include <wspool/wspool.h>

#include <pthread.h>
#include <stdio.h>

static void *load_batch(void *shared) {
    float *batch = wsp_shared_alloc(shared, 1000 * sizeof *batch, NULL);
    for (int i = 0; batch && i < 1000; i++)
        batch[i] = 1;
    return batch;
}

int main(void) {
    wsp_device *host;
    wsp_shared *shared;
    if (wsp_device_open("host", &host) || wsp_shared_create(host, NULL, &shared))
        return fprintf(stderr, "%s\n", wsp_last_error()), 1;
    wsp_device_close(host);

    float sum = 0;
    for (int i = 0; i < 10; i++) {
        pthread_t loader;
        void *batch;
        if (pthread_create(&loader, NULL, load_batch, shared) || pthread_join(loader, &batch) ||
            !batch)
            return 1;
        sum += ((float *)batch)[999];
        wsp_shared_free(shared, batch);
    }
    return sum != 10 || wsp_shared_destroy(shared);
}
