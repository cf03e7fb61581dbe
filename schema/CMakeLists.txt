find_program(FLATC flatc REQUIRED)
find_path(FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(schemas
  action.fbs bundle.fbs compile.fbs entry.fbs farm.fbs inspection.fbs job.fbs protocol.fbs run.fbs
  statuses.fbs trace.fbs)
# FlatBuffers does not verify a deprecated field, and codec.cpp would then follow its offset.
foreach(schema ${schemas})
  file(STRINGS ${schema} deprecated REGEX deprecated)
  if(deprecated)
    message(FATAL_ERROR "${schema} has a deprecated field. Rename it to `unused` instead")
  endif()
endforeach()
list(TRANSFORM schemas REPLACE "(.*)\\.fbs" "${generated}/schema/\\1_generated.h"
  OUTPUT_VARIABLE headers)
add_custom_command(OUTPUT ${headers}
  COMMAND ${FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api --reflect-types
          -o ${generated}/schema ${schemas}
  DEPENDS ${schemas}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

# The ledger's migrations, in order, as a list of string literals.
file(GLOB migrations CONFIGURE_DEPENDS migrations/*.sql)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${migrations})
foreach(migration ${migrations})
  file(READ ${migration} sql)
  string(APPEND literals "R\"sql(${sql})sql\",\n")
endforeach()
file(CONFIGURE OUTPUT ${generated}/schema/migrations.inc CONTENT "@literals@" @ONLY)

kiln_part(kiln_schema
  codec.cpp compile_action.cpp named_values.cpp outputs.cpp reasons.cpp tier_settings.cpp ${headers}
  USES kiln_base)
target_include_directories(kiln_schema SYSTEM PUBLIC ${generated} ${FLATBUFFERS_INCLUDE_DIR})
