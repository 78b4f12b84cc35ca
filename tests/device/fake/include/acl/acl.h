/* The few of CANN's declarations that examples/ascend needs, for building it without CANN. */
#ifndef FAKE_ACL_H
#define FAKE_ACL_H

#include <stdint.h>

typedef void *aclrtStream;
typedef struct aclTensor aclTensor;
typedef struct aclOpExecutor aclOpExecutor;

enum {
    ACL_SUCCESS = 0,
    ACL_FLOAT = 0,
    ACL_FORMAT_ND = 2
};

int aclInit(const char *config_path);
int aclrtSetDevice(int32_t device);
int aclrtCreateStream(aclrtStream *stream);
int aclrtSynchronizeStream(aclrtStream stream);
int aclrtDestroyStream(aclrtStream stream);
aclTensor *aclCreateTensor(const int64_t *shape, uint64_t ndim, int dtype, const int64_t *strides,
                           int64_t offset, int format, const int64_t *storage_shape,
                           uint64_t storage_ndim, void *data);
int aclDestroyTensor(const aclTensor *tensor);

#endif
