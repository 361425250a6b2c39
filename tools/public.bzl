"""The public headers, and the rule that hides all others from users."""

RUNTIME_HEADERS = [
    "core/device.h",
    "core/dim.h",
    "core/dtype.h",
    "core/error.h",
    "core/shape.h",
    "core/status.h",
    "core/threads.h",
    "generation/options.h",
    "ops/custom_op.h",
    "ops/tensor.h",
    "runtime/program.h",
    "serving/program.h",
]

LIBRARY_HEADERS = RUNTIME_HEADERS + [
    "amp/autocast.h",
    "amp/loss_scaler.h",
    "core/scoped.h",
    "distributed/mesh.h",
    "distributed/mpi_world.h",
    "distributed/pipeline_schedule.h",
    "eager/data_parallel.h",
    "eager/hooks.h",
    "models/head.h",
    "models/pretrained_model.h",
    "models/save_weights.h",
    "nn/frozen.h",
    "nn/layers.h",
    "nn/lora.h",
    "nn/module.h",
    "nn/optimizer.h",
    "nn/parallelize.h",
    "nn/schedule.h",
    "nn/tensor_parallel.h",
    "ops/autodiff/autodiff.h",
    "ops/autodiff/function.h",
    "ops/gather_model.h",
    "ops/ops.h",
    "ops/profile.h",
    "ops/recompute.h",
    "ops/scopes.h",
    "ops/step.h",
    "runtime/save.h",
    "serving/save.h",
    "static/compile.h",
    "static/stages.h",
]

TRAINER_HEADERS = LIBRARY_HEADERS + [
    "trainer/spec.h",
    "trainer/trainer.h",
]

def _public_library_impl(ctx):
    whole = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    by_name = {
        header.path.removeprefix(ctx.label.workspace_root + "/"): header
        for header in whole.compilation_context.headers.to_list()
    }
    headers = depset(ctx.files.hdrs + [by_name[name] for name in ctx.attr.exports])
    shown = cc_common.merge_compilation_contexts(compilation_contexts = [
        cc_common.create_compilation_context(headers = headers, quote_includes = depset([ctx.label.workspace_root or "."])),
        ctx.attr._abseil[CcInfo].compilation_context,
    ])
    return [DefaultInfo(files = headers), CcInfo(compilation_context = shown, linking_context = whole.linking_context)]

public_library = rule(
    doc = "Links `deps`, and lets a user include only `hdrs` and the `exports` among their headers. Its files are those.",
    implementation = _public_library_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "exports": attr.string_list(),
        "hdrs": attr.label_list(allow_files = True),
        "_abseil": attr.label(default = "@conda//:abseil"),
    },
)
