# For the tests, examples and benchmarks that call OpenCL themselves. The library needs none of it.
find_package(OpenCL QUIET)
set(opencl_environment POCL_CACHE_DIR=${PROJECT_BINARY_DIR}/opencl_kernels
    ASAN_OPTIONS=intercept_tls_get_addr=0 # else LeakSanitizer may crash on a loaded driver
    LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/device/opencl.supp:print_suppressions=0)
if(NOT OpenCL_FOUND)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  message(STATUS "wspool: no OpenCL headers, so OpenCL is left out of ${folder}")
endif()
