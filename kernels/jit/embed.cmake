# Writes OUTPUT, a source that holds the text of each of HEADERS under the name by which it is included.
foreach(header ${HEADERS})
  string(REGEX REPLACE ".*/((kernels|gpubench)/.+)" "\\1" name ${header})
  file(READ ${header} text)
  string(APPEND entries "  if (name == \"${name}\") return R\"embedded(${text})embedded\";\n")
endforeach()
file(WRITE ${OUTPUT} "#include <string_view>\n\nnamespace gpubench::kernels {\n\n"
     "const char* header_text(std::string_view name) {\n${entries}  return nullptr;\n}\n\n}\n")
