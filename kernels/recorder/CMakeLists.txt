# Every Ascend C kernel, built for the host against the recording headers, by count.py.
get_filename_component(ROOT ../.. ABSOLUTE)
set(ASCEND ${ROOT}/kernels/ascend)
register(Stage uint32_t "void Run\\(.* ([A-Za-z0-9]+)Tiling&" ${ASCEND} *.asc)
register(Activation uint32_t "^struct ([A-Za-z0-9]+)Activation :" ${ASCEND} activations/*.h)
file(GLOB KERNELS CONFIGURE_DEPENDS ${ASCEND}/*.asc)
find_package(Python REQUIRED COMPONENTS Interpreter)
foreach(kernel IN LISTS KERNELS)
    get_filename_component(name ${kernel} NAME_WE)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(
        OUTPUT ${object}
        COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/count.py
            ${kernel} ${object} -I ${CMAKE_CURRENT_BINARY_DIR}
        DEPENDS count.py machine.py ${kernel}
        DEPFILE ${object}.d
        VERBATIM)
    list(APPEND OBJECTS ${object})
endforeach()

add_library(im2cube_recorder SHARED
    record.cpp live.cpp mask.cpp pipe.cpp pool.cpp shuffle.cpp types.cpp ${OBJECTS})
target_include_directories(im2cube_recorder PRIVATE include)
target_link_libraries(im2cube_recorder PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(im2cube_recorder PRIVATE -O2 -Wall -Wextra -fno-strict-aliasing)
set_target_properties(im2cube_recorder PROPERTIES SUFFIX .so VISIBILITY_INLINES_HIDDEN ON)

install(TARGETS im2cube_recorder LIBRARY DESTINATION ${BUNDLE})
# For users' kernels. The dot keeps tools from taking these scripts for modules of the package.
install(FILES count.py machine.py DESTINATION ${BUNDLE}/.count)
install(DIRECTORY include DESTINATION ${BUNDLE})
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/generated DESTINATION ${BUNDLE}/ascend)
