/* The fake's one operator. */
#ifndef FAKE_ACLNN_SOFTMAX_H
#define FAKE_ACLNN_SOFTMAX_H

#include <acl/acl.h>

int aclnnSoftmaxGetWorkspaceSize(const aclTensor *input, int64_t dimension, aclTensor *output,
                                 uint64_t *workspace_bytes, aclOpExecutor **executor);
int aclnnSoftmax(void *workspace, uint64_t workspace_bytes, aclOpExecutor *executor,
                 aclrtStream stream);

#endif
