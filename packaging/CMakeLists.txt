# What `cmake --install` and CPack put where. Kiln's programs find each other at bin/ and
# libexec/kiln/ below one prefix, so those two are not configurable.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(libraries ${CMAKE_INSTALL_LIBDIR})
set(data ${CMAKE_INSTALL_DATADIR})
set_target_properties(kiln-engine PROPERTIES INSTALL_RPATH $ORIGIN)

install(TARGETS kiln-launcher kilnd DESTINATION bin)
install(TARGETS kiln-command kiln-farm kiln-run DESTINATION libexec/kiln)
install(PROGRAMS $<TARGET_FILE:emulated-gpu> $<TARGET_FILE:kiln-preload>
  DESTINATION libexec/kiln)
kiln_install_adapters(libexec/kiln)
install(TARGETS kiln kiln-engine EXPORT kiln-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../client/include/ ../engine/include/ TYPE INCLUDE)

install(EXPORT kiln-targets NAMESPACE kiln:: DESTINATION ${libraries}/cmake/kiln)
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES kiln-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/kiln-config-version.cmake
  DESTINATION ${libraries}/cmake/kiln)

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
foreach(name kiln kiln-engine)
  configure_file(${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${libraries}/pkgconfig)
endforeach()

install(FILES ../systemd/kilnd.service ../systemd/kilnd.socket ../systemd/kilnd-worker.service
  DESTINATION lib/systemd/system)
install(DIRECTORY ../systemd/user DESTINATION lib/systemd)
install(FILES ../systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME kiln.conf)
install(FILES ../systemd/tmpfiles.conf DESTINATION lib/tmpfiles.d RENAME kiln.conf)

install(FILES man/kiln.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES man/kiln.toml.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5)
install(FILES man/kilnd.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
set(manual ${CMAKE_CURRENT_BINARY_DIR}/manual)
install(CODE "set(source [[${PROJECT_SOURCE_DIR}]])\nset(manual [[${manual}]])")
install(SCRIPT copy_manual.cmake)
install(DIRECTORY ${manual}/ TYPE DOC)
install(FILES kilnd.toml slurm-workers.sh ../systemd/network.conf DESTINATION ${data}/kiln)
foreach(program kiln kilnd)
  install(FILES completion/kiln.bash DESTINATION ${data}/bash-completion/completions RENAME ${program})
endforeach()
install(FILES completion/kiln.zsh DESTINATION ${data}/zsh/vendor-completions RENAME _kiln)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The Kiln project")
  set(CPACK_PACKAGE_DESCRIPTION
    "A daemon builds each C, C++ or CUDA kernel once, for all the users of a machine,\n\
and serves it to a library, an array engine and a compiler launcher.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "bubblewrap (>= 0.8), systemd | systemd-sysusers")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS g++)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS nats-server)
  file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA debian/*)
  include(CPack)
endif()
