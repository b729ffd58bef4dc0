# find_package(zendnnl) gives zendnnl::zendnnl (the DLL), and with MinGW zendnnl::zendnnl_archive (static).

get_filename_component(_zendnnl_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET zendnnl::zendnnl)
  set(_zendnnl_targets zendnnl::zendnnl)
  add_library(zendnnl::zendnnl SHARED IMPORTED)
  set_target_properties(zendnnl::zendnnl PROPERTIES
    IMPORTED_LOCATION "${_zendnnl_root}/bin/zendnnl.dll"
    IMPORTED_IMPLIB "${_zendnnl_root}/lib/zendnnl.lib")

  # The archive needs GCC's unwinder.
  if(MINGW)
    set_target_properties(zendnnl::zendnnl PROPERTIES IMPORTED_IMPLIB "${_zendnnl_root}/lib/libzendnnl.dll.a")
    list(APPEND _zendnnl_targets zendnnl::zendnnl_archive)
    add_library(zendnnl::zendnnl_archive STATIC IMPORTED)
    set_target_properties(zendnnl::zendnnl_archive PROPERTIES
      IMPORTED_LOCATION "${_zendnnl_root}/lib/libzendnnl_archive.a"
      INTERFACE_LINK_LIBRARIES "ntdll;userenv;ws2_32")
  endif()

  # CMake refuses a C++ feature in a project that has only C.
  set_target_properties(${_zendnnl_targets} PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_zendnnl_root}/include"
    INTERFACE_COMPILE_FEATURES "$<$<BOOL:${CMAKE_CXX_COMPILER_LOADED}>:cxx_std_17>")
  unset(_zendnnl_targets)
endif()

unset(_zendnnl_root)
