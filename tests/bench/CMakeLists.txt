find_program(PYTHON3 python3)
if(NOT PYTHON3)
  message(STATUS "wspool: no python3, so the tests of the benchmark's tables are off")
  return()
endif()
add_test(NAME bench_tables COMMAND ${PYTHON3} -B -m unittest -v test_tables
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(bench_tables PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/bench)
