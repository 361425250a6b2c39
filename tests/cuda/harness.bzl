"""Builds .cu files for the host harness."""

load("//tools:rules.bzl", "lockstep_library")

SANITIZE = ["-fsanitize=address"]

def harness_kernels(name, sources, **kwargs):
    """A library of the files kernels/cuda/SOURCE.cu, compiled as C++.

    Args:
      name: of the library.
      sources: the files' names, without their ending.
      **kwargs: for the library.
    """
    for source in sources:
        native.genrule(
            name = source + "_source",
            testonly = True,
            outs = [source + "_on_host.cc"],
            cmd = "printf '#include \"%s\"\\n' tests/cuda/harness/platform.h kernels/cuda/" + source + ".cu > $@",
        )
    lockstep_library(
        name = name,
        testonly = True,
        srcs = [source + "_on_host.cc" for source in sources],
        merge_sources = False,
        textual_hdrs = ["//kernels/cuda:%s.cu" % source for source in sources],
        copts = SANITIZE + [
            "-O1",
            # A GPU faults on an address that is not aligned.
            "-fsanitize=alignment",
            "-fsanitize-undefined-trap-on-error",
            "-fno-strict-aliasing",
            "-Wno-unknown-pragmas",
        ],
        **kwargs
    )
