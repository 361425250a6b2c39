# Build macros and lint scripts.
