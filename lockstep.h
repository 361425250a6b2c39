// Lockstep's public API, without the trainer. What the headers in tools/public.bzl declare keeps
// working in later releases; every other header is private.
#pragma once

// IWYU pragma: begin_exports
#include "amp/autocast.h"
#include "amp/loss_scaler.h"
#include "distributed/mesh.h"
#include "distributed/mpi_world.h"
#include "eager/data_parallel.h"
#include "eager/hooks.h"
#include "lockstep_runtime.h"
#include "models/pretrained_model.h"
#include "models/save_weights.h"
#include "nn/frozen.h"
#include "nn/layers.h"
#include "nn/lora.h"
#include "nn/module.h"
#include "nn/optimizer.h"
#include "nn/parallelize.h"
#include "nn/schedule.h"
#include "nn/tensor_parallel.h"
#include "ops/autodiff/autodiff.h"
#include "ops/autodiff/function.h"
#include "ops/gather_model.h"
#include "ops/ops.h"
#include "ops/profile.h"
#include "ops/recompute.h"
#include "ops/scopes.h"
#include "ops/step.h"
#include "serving/save.h"
#include "static/compile.h"
#include "static/stages.h"
// IWYU pragma: end_exports
