add_library(bench_empty SHARED empty.c)
target_include_directories(bench_empty PRIVATE ${PROJECT_SOURCE_DIR}/include)

add_executable(bench_measure allocator.c interfaces.c measure.c workload.c
                             ${PROJECT_SOURCE_DIR}/cli/policy/policy.c)
target_include_directories(bench_measure PRIVATE ${PROJECT_SOURCE_DIR}/cli/policy)
# Otherwise the compiler may remove calls to malloc and free.
target_compile_options(bench_measure PRIVATE -fno-builtin-malloc -fno-builtin-free)
target_link_libraries(bench_measure PRIVATE wspool bench_empty Threads::Threads ${CMAKE_DL_LIBS} m)
# A RUNPATH yields to LD_LIBRARY_PATH, by which run.py chooses the installed library.
target_link_options(bench_measure PRIVATE LINKER:--enable-new-dtags)

file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
