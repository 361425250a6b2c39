"""Rules for CUDA sources."""

def if_cuda(with_it, without = []):
    return select({Label("//tools:cuda"): with_it, "//conditions:default": without})

# For target_compatible_with. Without --config=cuda, `//...` leaves such a target out.
NEEDS_CUDA = if_cuda([], [Label("//tools:never")])

_FLAGS = [
    "-std=c++20",
    "-O2",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90,code=[sm_90,compute_90]",
    # Same bits: the compiler never fuses a multiply and an add by itself.
    "--fmad=false",
    "--extended-lambda",
    "--expt-relaxed-constexpr",
    "--Werror=all-warnings",
    "-Xcompiler=-fPIC,-ffp-contract=off",
    "-Xfatbin=-compress-all",
    "-Xptxas=-v",
    # For compute-sanitizer and the profilers.
    "-lineinfo",
]

_COMPILE = """
report=$1 ptx=$2
shift 2
kept=$(mktemp -d)
trap 'rm -rf "$kept"' EXIT
"$@" --keep --keep-dir "$kept" >"$report" 2>&1 || { grep -v "^ptxas info" "$report"; exit 1; }
cp "$kept"/*.compute_90.ptx "$ptx"
"""

def _cuda_objects_impl(ctx):
    context = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps]).compilation_context
    objects = []
    reports = []
    for source in ctx.files.srcs:
        objects.append(ctx.actions.declare_file(source.basename + ".pic.o"))
        own = [ctx.actions.declare_file(source.basename + ending) for ending in [".ptxas", ".ptx"]]
        reports += own
        args = ctx.actions.args()
        args.add_all(own + [ctx.file._nvcc] + _FLAGS)
        args.add_all(context.quote_includes, before_each = "-I")
        args.add_all(context.system_includes, before_each = "-isystem")
        args.add_all(["-c", source, "-o", objects[-1]])
        ctx.actions.run_shell(
            command = _COMPILE,
            arguments = [args],
            inputs = depset([source, ctx.file._nvcc], transitive = [context.headers]),
            outputs = [objects[-1]] + own,
            mnemonic = "Nvcc",
            progress_message = "Compiling %{input} with nvcc",
            use_default_shell_env = True,
        )
    return [DefaultInfo(files = depset(objects)), OutputGroupInfo(reports = depset(reports))]

cuda_objects = rule(
    doc = "Object files for sm_80, sm_90 and later GPUs. The output group `reports` has the PTX of each, and what ptxas said of it.",
    implementation = _cuda_objects_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_nvcc": attr.label(allow_single_file = True, default = "@cuda//:nvcc"),
    },
)
