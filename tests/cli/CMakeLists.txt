# Each test_*.py runs the built command, with nothing but Python's standard library.
find_program(PYTHON3 python3)
if(NOT TARGET wspool_cli OR NOT PYTHON3 OR CMAKE_CROSSCOMPILING)
  message(STATUS "wspool: the command's tests are off; they need the command and python3")
  return()
endif()
file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script ${scripts})
  get_filename_component(module ${script} NAME_WE)
  string(REPLACE "test_" "cli_" name ${module})
  add_test(NAME ${name} COMMAND ${PYTHON3} -B -m unittest -v ${module}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT
      "WSPOOL=$<TARGET_FILE:wspool_cli>;WSPOOL_SHARED_DATA=${WSPOOL_SHARED_DATA}")
endforeach()
