# find_package(Lockstep) gives these targets. A program links one of the two libraries.
#
#   Lockstep::runtime    loads and runs programs (lockstep_runtime.h)
#   Lockstep::lockstep   all of the public API (lockstep.h and lockstep_trainer.h)
#   Lockstep::program    the `lockstep` program
if(TARGET Lockstep::runtime)
  return()
endif()

get_filename_component(_lockstep_root "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)
# The headers call into Abseil, and the libraries need a C++ library as new as their compiler's.
file(GLOB _lockstep_needs "${_lockstep_root}/lib/libabsl_*" "${_lockstep_root}/lib/libstdc++.so.6")

function(_lockstep_library target file)
  add_library(${target} SHARED IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${_lockstep_root}/lib/${file}"
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_INCLUDE_DIRECTORIES "${_lockstep_root}/include"
    INTERFACE_LINK_LIBRARIES "${_lockstep_needs}")
endfunction()

_lockstep_library(Lockstep::runtime liblockstep_runtime.so)
_lockstep_library(Lockstep::lockstep liblockstep.so)
add_executable(Lockstep::program IMPORTED)
set_target_properties(Lockstep::program PROPERTIES IMPORTED_LOCATION "${_lockstep_root}/bin/lockstep")
