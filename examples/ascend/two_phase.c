/* An aclnn operator says how much workspace it needs, then takes it. One scratch serves all.
 *
 * With CANN: cc two_phase.c -I$ASCEND_HOME_PATH/include -L$ASCEND_HOME_PATH/lib64
 *               -lwspool -lascendcl -lnnopbase -lopapi */
#include <acl/acl.h>
#include <aclnnop/aclnn_softmax.h>
#include <wspool/scratch.h>

#include <stdio.h>
#include <stdlib.h>

#define COLUMNS 1024
#define MAX_ROWS 64

static void need(bool success, const char *what) {
    if (success)
        return;
    fprintf(stderr, "%s failed: %s\n", what, wsp_last_error());
    exit(1);
}

static void softmax(aclTensor *input, aclTensor *output, wsp_scratch *scratch, aclrtStream stream) {
    uint64_t bytes = 0;
    aclOpExecutor *executor = NULL;
    need(!aclnnSoftmaxGetWorkspaceSize(input, 1, output, &bytes, &executor), "phase one");
    void *workspace = wsp_scratch_get(scratch, bytes); /* NULL for 0 bytes, as aclnn expects */
    need(workspace || !bytes, "the workspace");
    need(!aclnnSoftmax(workspace, bytes, executor, stream), "phase two");
    /* No wait and no free: an outgrown workspace stays valid until its kernels have ended. */
}

static aclTensor *matrix(void *data, int64_t rows) {
    int64_t shape[] = {rows, COLUMNS}, strides[] = {COLUMNS, 1};
    return aclCreateTensor(shape, 2, ACL_FLOAT, strides, 0, ACL_FORMAT_ND, shape, 2, data);
}

int main(void) {
    aclrtStream stream = NULL;
    need(!aclInit(NULL) && !aclrtSetDevice(0) && !aclrtCreateStream(&stream), "starting ACL");

    wsp_device *device = NULL;
    wsp_pool *pool = NULL;
    wsp_scratch *scratch = NULL;
    wsp_pool_options options = {.struct_size = sizeof options, .stream = stream};
    need(!wsp_device_open("ascend:0", &device) && !wsp_pool_create(device, &options, &pool) &&
             !wsp_scratch_create(pool, 0, &scratch),
         "making the pool");
    wsp_device_close(device);

    void *in = wsp_alloc_with(pool, sizeof(float[MAX_ROWS][COLUMNS]), 0, WSP_ZEROED, NULL);
    void *out = wsp_alloc(pool, sizeof(float[MAX_ROWS][COLUMNS]));
    need(in && out, "allocating the tensors");
    for (int64_t rows = 1; rows <= MAX_ROWS; rows++) {
        aclTensor *input = matrix(in, rows), *output = matrix(out, rows);
        softmax(input, output, scratch, stream);
        aclDestroyTensor(input);
        aclDestroyTensor(output);
    }
    need(!aclrtSynchronizeStream(stream), "the kernels");

    wsp_scratch_info info = {.struct_size = sizeof info};
    need(!wsp_scratch_stats(scratch, &info), "reading the statistics");
    printf("operators: %d, workspaces taken: %d\n", MAX_ROWS, (int)info.grows);
    need(!wsp_free(pool, in) && !wsp_free(pool, out) && !wsp_scratch_destroy(scratch) &&
             !wsp_pool_destroy(pool),
         "destroying the pool");
    return aclrtDestroyStream(stream);
}
