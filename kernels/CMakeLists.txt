cmake_minimum_required(VERSION 3.20)
project(im2cube LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(BUNDLE im2cube/_bundle)

include(registry.cmake)
add_subdirectory(cpu)
add_subdirectory(recorder)

# bisheng runs on the user's machine, so the kernel sources ship too.
install(DIRECTORY ascend ../models DESTINATION ${BUNDLE})
