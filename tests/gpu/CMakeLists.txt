# The tests and the benchmark for a real NVIDIA GPU. Looking for nvcc is slow, so they are opt-in.
option(WSPOOL_GPU "Build the GPU tests and benchmark; needs the CUDA toolkit" OFF)
if(NOT WSPOOL_GPU)
  return()
endif()
cmake_minimum_required(VERSION 3.18)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

wspool_test(gpu_kernels kernels.cu LIBRARIES CUDA::cublas LABELS gpu)
wspool_test(gpu_conformance subjects.c ../device/conformance.c ../device/interfaces.c
            LIBRARIES CUDA::cudart_static LABELS gpu)

add_executable(bench_gpu ${PROJECT_SOURCE_DIR}/bench/gpu/traces.c)
target_link_libraries(bench_gpu PRIVATE wspool CUDA::cudart_static m)
