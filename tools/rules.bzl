"""C++ rules with the project's warnings."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

# Here and not in .bazelrc, so that they also hold in another workspace.
LANGUAGE = [
    "-std=c++20",
    # Same bits: the compiler never fuses a multiply and an add by itself.
    "-ffp-contract=off",
]

_WARNINGS = LANGUAGE + [
    "-Wall",
    "-Wextra",
    "-Werror",
    # Designated initializers leave out fields on purpose.
    "-Wno-missing-field-initializers",
    # Sizes are signed here and unsigned in the standard library.
    "-Wno-sign-compare",
    # In merged sources, GCC takes each file for a header.
    "-Wno-subobject-linkage",
]

# Optimising googletest's macros takes far longer than running them.
_TEST_OPTIONS = _WARNINGS + ["-O0", "-U_FORTIFY_SOURCE"]

# Bazel's default mode would leave the kernels tens of times slower.
_OPTIONS = _WARNINGS + select({Label("//tools:fastbuild"): ["-O2"], "//conditions:default": []})

def _merged(name, srcs, kwargs):
    """Joins the sources of each folder into one file, as in a unity build.

    Most of a small file's time goes to the same standard headers and templates. The price is that
    the files of a folder must not give one name to two private things. clang-tidy still reads each
    file alone, so none can lean on another's includes.
    """
    folders = {}
    result = []
    for source in srcs:
        if source.endswith(".cc") and not source.endswith(".pb.cc"):
            folders.setdefault(source.rpartition("/")[0], []).append(source)
        else:
            result.append(source)
    for folder, sources in folders.items():
        if len(sources) == 1:
            result += sources
            continue
        merged = "_".join([name] + (folder.split("/") if folder else []) + ["sources"])
        native.genrule(
            name = merged,
            testonly = kwargs.get("testonly"),
            srcs = sources,
            outs = [merged + ".cc"],
            cmd = """for source in $(SRCS); do echo "#line 1 \\"$$source\\""; cat "$$source"; done >$@""",
            target_compatible_with = kwargs.get("target_compatible_with"),
            visibility = ["//visibility:private"],
        )
        result.append(merged + ".cc")
    return result

def lockstep_library(name, srcs = [], copts = [], merge_sources = True, **kwargs):
    if merge_sources:
        srcs = _merged(name, srcs, kwargs)

    # Ops and back ends register themselves, and a shared library needs every object.
    cc_library(name = name, srcs = srcs, copts = _OPTIONS + copts, alwayslink = True, linkstatic = True, **kwargs)

def lockstep_binary(name, **kwargs):
    cc_binary(name = name, copts = _OPTIONS, **kwargs)

def lockstep_test(name, deps, srcs = None, size = "small", **kwargs):
    """A googletest program, from NAME.cc unless `srcs` says otherwise."""
    cc_test(
        name = name,
        size = size,
        srcs = _merged(name, srcs or [name + ".cc"], dict(kwargs, testonly = True)),
        copts = _TEST_OPTIONS,
        deps = deps + ["@conda//:gtest"],
        **kwargs
    )

def lockstep_test_library(name, srcs, deps, **kwargs):
    """Test cases that several programs link."""
    cc_library(
        name = name,
        testonly = True,
        srcs = _merged(name, srcs, dict(kwargs, testonly = True)),
        copts = _TEST_OPTIONS,
        deps = deps + ["@conda//:gtest"],
        alwayslink = True,
        **kwargs
    )

def proto_sources(name):
    """The target STEM_proto makes STEM.pb.cc and STEM.pb.h from STEM.proto."""
    stem = name.removesuffix("_proto")
    native.genrule(
        name = name,
        srcs = [stem + ".proto"],
        outs = [stem + ".pb.cc", stem + ".pb.h"],
        # From Lockstep's root, which in another workspace is not the working folder.
        cmd = "$(location @conda//:protoc) -I$$(dirname $$(dirname $<)) --cpp_out=$(RULEDIR)/.. $<",
        tools = ["@conda//:protoc"],
    )

def _linked_libraries_impl(ctx):
    inputs = ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list()
    out = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.write(out, "\n".join([str(linked.owner) for linked in inputs]))
    return [DefaultInfo(runfiles = ctx.runfiles([out]))]

linked_libraries = rule(
    doc = "A file that lists every library that linking `library` brings in.",
    implementation = _linked_libraries_impl,
    attrs = {"library": attr.label(providers = [CcInfo])},
)
