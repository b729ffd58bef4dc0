# find_package(zendnnl) gives zendnnl::zendnnl_archive (static) and zendnnl::zendnnl (shared).

get_filename_component(_zendnnl_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET zendnnl::zendnnl)
  add_library(zendnnl::zendnnl SHARED IMPORTED)
  set_target_properties(zendnnl::zendnnl PROPERTIES
    IMPORTED_LOCATION "${_zendnnl_root}/lib/libzendnnl.so"
    IMPORTED_SONAME libzendnnl.so)

  add_library(zendnnl::zendnnl_archive STATIC IMPORTED)
  set_target_properties(zendnnl::zendnnl_archive PROPERTIES
    IMPORTED_LOCATION "${_zendnnl_root}/lib/libzendnnl_archive.a"
    INTERFACE_LINK_LIBRARIES "dl;m;pthread")

  # CMake refuses a C++ feature in a project that has only C.
  set_target_properties(zendnnl::zendnnl zendnnl::zendnnl_archive PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_zendnnl_root}/include"
    INTERFACE_COMPILE_FEATURES "$<$<BOOL:${CMAKE_CXX_COMPILER_LOADED}>:cxx_std_17>")
endif()

unset(_zendnnl_root)
