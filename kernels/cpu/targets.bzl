"""The instruction sets for which Highway compiles a source."""

# AVX-512, AVX2 and the baseline. Each further target would add as much again to the build.
HIGHWAY_DEFINES = [
    "HWY_DISABLED_TARGETS='~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON|HWY_NEON_WITHOUT_AES|HWY_EMU128)'",
]
