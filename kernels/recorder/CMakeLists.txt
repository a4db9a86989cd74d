# Every Ascend C kernel, built for the host as one translation unit against the recording headers.
get_filename_component(ROOT ../.. ABSOLUTE)
set(ASCEND ${ROOT}/kernels/ascend)
register(Stage uint32_t "void Run\\(.* ([A-Za-z0-9]+)Tiling&" ${ASCEND} *.asc)
register(Activation uint32_t "^struct ([A-Za-z0-9]+)Activation :" ${ASCEND} activations/*.h)
file(GLOB KERNELS CONFIGURE_DEPENDS ${ASCEND}/*.asc)
list(TRANSFORM KERNELS REPLACE "(.+)" "#include \"\\1\"\n")
list(JOIN KERNELS "" INCLUDES)
file(CONFIGURE OUTPUT kernels.cpp CONTENT "${INCLUDES}")

add_library(im2cube_recorder SHARED
    record.cpp mask.cpp pipe.cpp types.cpp ${CMAKE_CURRENT_BINARY_DIR}/kernels.cpp)
target_include_directories(im2cube_recorder PRIVATE include ${ASCEND} ${CMAKE_CURRENT_BINARY_DIR})
file(RELATIVE_PATH UP ${CMAKE_BINARY_DIR} ${ROOT}/kernels)  # ccache may make paths relative
target_compile_options(im2cube_recorder PRIVATE
    -O1 -Wall -Wextra -fno-strict-aliasing -fmacro-prefix-map=${ROOT}/=
    -fmacro-prefix-map=${UP}=kernels)
set_target_properties(im2cube_recorder PROPERTIES SUFFIX .so VISIBILITY_INLINES_HIDDEN ON)

install(TARGETS im2cube_recorder LIBRARY DESTINATION ${BUNDLE})
install(DIRECTORY include DESTINATION ${BUNDLE})
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/generated DESTINATION ${BUNDLE}/ascend)
