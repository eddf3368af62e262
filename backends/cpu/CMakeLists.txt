# Code that is the same for every instruction set is compiled once.
add_library(esker_cpu_common OBJECT csrc/pool.cpp csrc/seat.cpp)
set_target_properties(esker_cpu_common PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_library(probe MODULE csrc/probe.cpp)
install(TARGETS probe LIBRARY DESTINATION esker_cpu)
install(FILES csrc/esker_cpu.h DESTINATION esker_cpu)

set(kernels product attention convolution delta_rule experts full_attention gates matmul route
    rowwise run sample select_blocks)
list(TRANSFORM kernels REPLACE "(.+)" "csrc/\\1.cpp")
# Most of a small file's time goes on the intrinsics' headers, so those files are compiled as one.
set_source_files_properties(csrc/product.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# probe.cpp must check every feature that these flags allow.
function(instruction_set name)
  add_library(${name} MODULE ${kernels})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/core/native)
  # Only the source fuses multiplies with adds, so that every path rounds a row alike.
  target_compile_options(${name} PRIVATE -O3 -ffp-contract=off -fno-math-errno -Wno-psabi ${ARGN})
  target_link_libraries(${name} PRIVATE esker_cpu_common Threads::Threads)
  set_target_properties(${name} PROPERTIES
    VISIBILITY_INLINES_HIDDEN ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  install(TARGETS ${name} LIBRARY DESTINATION esker_cpu)
endfunction()

instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  instruction_set(avx -mavx)
  instruction_set(avx2 -mavx2 -mfma -mf16c)
  # Tuned otherwise, GCC parks addresses in vector registers, and takes their ports to fetch them.
  set(avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mprfchw
    -mtune=icelake-server -mprefer-vector-width=512)
  instruction_set(avx512 ${avx512})
  instruction_set(avx512vbmi ${avx512} -mavx512vbmi -mgfni)
endif()
