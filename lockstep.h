// Lockstep's public API. What these headers declare keeps working in later releases; every other
// header is private.
#pragma once

// IWYU pragma: begin_exports
#include "amp/autocast.h"
#include "amp/loss_scaler.h"
#include "core/device.h"
#include "core/error.h"
#include "core/status.h"
#include "core/threads.h"
#include "distributed/mesh.h"
#include "distributed/mpi_world.h"
#include "eager/data_parallel.h"
#include "eager/hooks.h"
#include "nn/layers.h"
#include "nn/module.h"
#include "nn/optimizer.h"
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
#include "ops/tensor.h"
#include "static/compile.h"
#include "static/stages.h"
// IWYU pragma: end_exports
