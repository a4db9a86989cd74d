cmake_minimum_required(VERSION 3.20)
project(im2cube LANGUAGES CXX)

set(OLDEST_GNU 9)
set(OLDEST_Clang 14)
if(CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${OLDEST_${CMAKE_CXX_COMPILER_ID}}")
    message(FATAL_ERROR "im2cube needs GCC ${OLDEST_GNU} or Clang ${OLDEST_Clang}, or a later one, and "
        "${CMAKE_CXX_COMPILER} is version ${CMAKE_CXX_COMPILER_VERSION}. Set CXX to a newer compiler.")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(BUNDLE im2cube/_bundle)

include(registry.cmake)
add_subdirectory(cpu)
add_subdirectory(recorder)

# bisheng runs on the user's machine, so the kernel sources ship too.
install(DIRECTORY ascend ../models DESTINATION ${BUNDLE})
