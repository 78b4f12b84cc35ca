/* run_model MODEL.onnx [LIMIT_MIB]: runs a model on ONNX Runtime's own allocator and on wspool,
 * and compares the first output. Inputs are float or int64 tensors, and are made up. */
#include <stdio.h>
#include <stdlib.h>
#include <wspool/onnxruntime.h>

enum {
    MAX_INPUTS = 8,
    MAX_DIMS = 8,
    RUNS = 20
};

static const OrtApi *ort;

static void require(bool holds, const char *message) {
    if (holds)
        return;
    fprintf(stderr, "run_model: %s\n", message);
    exit(1);
}

static void check(OrtStatus *status) {
    require(!status, status ? ort->GetErrorMessage(status) : "");
}

/* A dimension that the model leaves open is 1 for the batch, and 64 otherwise. */
static OrtValue *make_input(OrtSession *session, size_t index, OrtAllocator *allocator) {
    OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *tensor;
    ONNXTensorElementDataType element;
    int64_t shape[MAX_DIMS];
    size_t ndim, count = 1;
    check(ort->SessionGetInputTypeInfo(session, index, &type));
    check(ort->CastTypeInfoToTensorInfo(type, &tensor));
    require(tensor, "an input is not a tensor");
    check(ort->GetTensorElementType(tensor, &element));
    check(ort->GetDimensionsCount(tensor, &ndim));
    require(ndim <= MAX_DIMS, "an input has too many dimensions");
    check(ort->GetDimensions(tensor, shape, ndim));
    ort->ReleaseTypeInfo(type);
    for (size_t i = 0; i < ndim; i++) {
        if (shape[i] < 0)
            shape[i] = i ? 64 : 1;
        count *= (size_t)shape[i];
    }

    bool is_float = element == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    require(is_float || element == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
            "an input is neither float nor int64");
    OrtValue *value;
    void *data;
    check(ort->CreateTensorAsOrtValue(allocator, shape, ndim, element, &value));
    check(ort->GetTensorMutableData(value, &data));
    for (size_t i = 0; i < count; i++) {
        if (is_float)
            ((float *)data)[i] = (float)(i % 255) / 255;
        else
            ((int64_t *)data)[i] = i % 3 != 2; /* valid as a token, a mask or a segment */
    }
    return value;
}

/* Returns the first output of the last run. With `shared`, uses the registered allocator. */
static OrtValue *run_model(OrtEnv *env, const char *path, wsp_shared *shared) {
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateSessionOptions(&options));
    /* A memory pattern would take one block for a whole run, and leave nothing to plan. */
    check(ort->DisableMemPattern(options));
    if (shared)
        check(ort->AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
    check(ort->CreateSession(env, path, options, &session));
    ort->ReleaseSessionOptions(options);

    OrtAllocator *plain;
    OrtValue *inputs[MAX_INPUTS], *output = NULL;
    char *input_names[MAX_INPUTS], *output_name;
    size_t count;
    check(ort->GetAllocatorWithDefaultOptions(&plain));
    check(ort->SessionGetInputCount(session, &count));
    require(count <= MAX_INPUTS, "the model has too many inputs");
    check(ort->SessionGetOutputName(session, 0, plain, &output_name));
    for (size_t i = 0; i < count; i++) {
        check(ort->SessionGetInputName(session, i, plain, &input_names[i]));
        inputs[i] = make_input(session, i, plain);
    }

    for (int run = 0; run < RUNS; run++) {
        ort->ReleaseValue(output);
        output = NULL;
        if (shared)
            wsp_shared_step(shared);
        check(ort->Run(session, NULL, (const char *const *)input_names,
                       (const OrtValue *const *)inputs, count, (const char *const *)&output_name, 1,
                       &output));
    }

    for (size_t i = 0; i < count; i++) {
        ort->ReleaseValue(inputs[i]);
        check(ort->AllocatorFree(plain, input_names[i]));
    }
    check(ort->AllocatorFree(plain, output_name));
    ort->ReleaseSession(session);
    return output;
}

static bool same_tensor(OrtValue *a, OrtValue *b) {
    size_t a_bytes, b_bytes;
    void *a_data, *b_data;
    check(ort->GetTensorSizeInBytes(a, &a_bytes));
    check(ort->GetTensorSizeInBytes(b, &b_bytes));
    check(ort->GetTensorMutableData(a, &a_data));
    check(ort->GetTensorMutableData(b, &b_data));
    return a_bytes && a_bytes == b_bytes && memcmp(a_data, b_data, a_bytes) == 0;
}

int main(int argc, char **argv) {
    char *end = "";
    unsigned long limit_mib = argc == 3 ? strtoul(argv[2], &end, 10) : 0;
    if (argc < 2 || argc > 3 || *end || limit_mib > SIZE_MAX >> 20) {
        fputs("usage: run_model MODEL.onnx [LIMIT_MIB]\n", stderr);
        return 2;
    }
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    require(ort, "the ONNX Runtime library is older than its header");
    OrtEnv *env;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "run_model", &env));
    OrtValue *expected = run_model(env, argv[1], NULL);

    wsp_device *host;
    wsp_shared *shared;
    wsp_ort_allocator allocator;
    wsp_pool_options options = {.struct_size = sizeof options, .limit_bytes = limit_mib << 20};
    require(!wsp_device_open("host", &host) && !wsp_shared_create(host, &options, &shared),
            wsp_last_error());
    wsp_device_close(host);
    check(wsp_ort_allocator_init(&allocator, ort, shared));
    check(ort->RegisterAllocator(env, &allocator.base));
    OrtValue *pooled = run_model(env, argv[1], shared);
    require(same_tensor(expected, pooled), "the outputs differ");

    wsp_stats stats = {.struct_size = sizeof stats};
    wsp_shared_stats(shared, &stats);
    printf("the outputs agree\nwspool served %llu buffers, %llu from a step plan\n",
           (unsigned long long)stats.allocations, (unsigned long long)stats.plan_hits);
    printf("peak live %.1f MiB, peak held %.1f MiB\n", (double)stats.peak_live_bytes / (1 << 20),
           (double)stats.peak_held_bytes / (1 << 20));

    ort->ReleaseValue(expected);
    ort->ReleaseValue(pooled);
    ort->ReleaseEnv(env);
    wsp_ort_allocator_destroy(&allocator);
    require(!wsp_shared_destroy(shared), wsp_last_error());
    return 0;
}
