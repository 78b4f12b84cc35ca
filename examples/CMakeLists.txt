# Every file here is a program that exits with 0, built as bin/NAME and run as the test
# example_NAME. An example that needs more than the library has a folder of its own.
function(wspool_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE wspool::wspool Threads::Threads m)
  add_test(NAME example_${name} COMMAND ${name})
  set_tests_properties(example_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
if(NOT CMAKE_CXX_COMPILER)
  list(FILTER sources EXCLUDE REGEX "\\.cpp$")
endif()
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  wspool_example(${name} ${source})
endforeach()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
