# cmake -B build -DCMAKE_PREFIX_PATH=/where/you/unpacked/lockstep && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(Tutorial CXX)

find_package(Lockstep REQUIRED)

add_executable(serve serve.cc)
target_link_libraries(serve Lockstep::runtime)

add_executable(own_loop own_loop.cc)
target_link_libraries(own_loop Lockstep::lockstep)
