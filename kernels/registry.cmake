# Lists what a set of source files declare, so that adding a file edits no list.
#
# register(KIND ENUM_TYPE PATTERN BASE GLOB...) searches the files that match BASE/GLOB for lines
# that match PATTERN, whose first group is a name. It writes two headers to `generated`, in the
# current build folder. For the kind Stage, they are:
#
#   stage_kinds.h   enum class StageKind : ENUM_TYPE { Cast, Conv, ... };
#   stage_list.h    an #include of each file, and #define FOR_EACH_STAGE(X) X(Cast) X(Conv) ...
#
# A build that wants fewer defines the macro first, and includes their files itself.
function(register kind enum_type pattern base)
    list(TRANSFORM ARGN PREPEND ${base}/)
    file(GLOB paths CONFIGURE_DEPENDS RELATIVE ${base} ${ARGN})
    foreach(path IN LISTS paths)
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${base}/${path})
        file(STRINGS ${base}/${path} lines REGEX "${pattern}" ENCODING UTF-8)
        if(lines)
            string(APPEND includes "#include \"${path}\"\n")
        endif()
        foreach(line IN LISTS lines)
            if(line MATCHES "${pattern}")
                string(APPEND names " ${CMAKE_MATCH_1},")
                string(APPEND calls " X(${CMAKE_MATCH_1})")
            endif()
        endforeach()
    endforeach()
    string(TOLOWER ${kind} lower)
    string(TOUPPER ${kind} upper)
    file(CONFIGURE OUTPUT generated/${lower}_kinds.h CONTENT
        "#pragma once\nnamespace im2cube {\nenum class ${kind}Kind : ${enum_type} {${names} };\n}\n")
    file(CONFIGURE OUTPUT generated/${lower}_list.h CONTENT
        "#ifndef FOR_EACH_${upper}\n${includes}#define FOR_EACH_${upper}(X)${calls}\n#endif\n")
endfunction()
