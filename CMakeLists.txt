cmake_minimum_required(VERSION 3.20)
project(esker LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)

add_subdirectory(core/native)
add_subdirectory(backends/cpu)
