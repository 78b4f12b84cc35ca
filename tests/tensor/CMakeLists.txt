wspool_test(tensor test_tensor.c LABELS core)
target_compile_definitions(test_tensor PRIVATE WSP_NO_DLPACK)
wspool_test(tensor_dlpack test_dlpack.c)
