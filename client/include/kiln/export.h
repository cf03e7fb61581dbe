/* Marks the public interface. Everything else in Kiln's libraries is hidden. */
#pragma once

#define KILN_EXPORT __attribute__((visibility("default")))
