find_program(PYTHON3 python3)
if(NOT PYTHON3)
  message(STATUS "wspool: no python3, so the export lists are not checked")
  return()
endif()
add_test(NAME exports_match_the_headers
         COMMAND ${PYTHON3} ${PROJECT_SOURCE_DIR}/scripts/abi.py exports $<TARGET_FILE:wspool>
                 $<$<TARGET_EXISTS:wspool_ops>:${PROJECT_BINARY_DIR}/lib/libwspool_ops.so>
         COMMAND_EXPAND_LISTS)
