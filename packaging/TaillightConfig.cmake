# Gives Taillight::probes, Taillight::sampler and Taillight::sampler_static.
if(TARGET Taillight::probes)
  return()
endif()
# /lib may be a link to /usr/lib.
get_filename_component(_taillight "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_taillight "${_taillight}/../../.." ABSOLUTE)

add_library(Taillight::probes INTERFACE IMPORTED)
add_library(Taillight::sampler SHARED IMPORTED)
add_library(Taillight::sampler_static STATIC IMPORTED)
set_target_properties(Taillight::probes Taillight::sampler Taillight::sampler_static PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${_taillight}/include")
set_target_properties(Taillight::sampler PROPERTIES
  IMPORTED_LOCATION "${_taillight}/lib/libtaillight_sampler.so" IMPORTED_NO_SONAME TRUE)
set_target_properties(Taillight::sampler_static PROPERTIES
  IMPORTED_LOCATION "${_taillight}/lib/libtaillight_sampler.a" INTERFACE_LINK_LIBRARIES "pthread;dl;rt;m")
unset(_taillight)
