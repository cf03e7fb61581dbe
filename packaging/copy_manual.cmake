# Copies the manual and the changelog from the tree at `source` into the folder `manual`, to be
# installed. A link to another file of the tree would lead nowhere there, so it becomes plain text.
file(REMOVE_RECURSE ${manual})
file(COPY ${source}/docs/ ${source}/CHANGELOG.md DESTINATION ${manual})

file(GLOB pages ${manual}/*.md)
foreach(page IN LISTS pages)
  file(READ ${page} text)
  if(page MATCHES "/CHANGELOG.md$")
    string(REPLACE "](" "](../" text "${text}")
    string(REPLACE "](../docs/" "](" text "${text}")
  endif()
  string(REPLACE "](../CHANGELOG.md" "](CHANGELOG.md" text "${text}")
  string(REGEX REPLACE "\\[(`[^`<]+/[^`]+`)\\]\\(\\.\\./[^)]+\\)" "\\1 in Kiln's source" text "${text}")
  string(REGEX REPLACE "\\[([^][]+)\\]\\(\\.\\./([^)#]+)[^)]*\\)" "\\1 (`\\2` in Kiln's source)" text "${text}")
  file(WRITE ${page} "${text}")
endforeach()
