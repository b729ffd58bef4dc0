# A framework that has a libxsmm of its own.
cmake_minimum_required(VERSION 3.20)
project(framework C)

set(zendnnl_source "${CMAKE_CURRENT_LIST_DIR}/../../..")
include("${zendnnl_source}/tools/fwk_zendnnl.cmake")

add_executable(engine ../backends.c)
target_link_libraries(engine zendnnl::zendnnl_archive)
target_link_libraries(zendnnl::zendnnl_archive INTERFACE
  "${ZENDNNL_LIBXSMM_INJECT_DIR}/lib/libxsmm.a" "${ZENDNNL_LIBXSMM_INJECT_DIR}/lib/libxsmmnoblas.a" dl m pthread)
