if(TARGET wspool_ops)
  wspool_example(matmul matmul.c)
  target_link_libraries(matmul PRIVATE wspool::ops)
endif()
