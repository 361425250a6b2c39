// The part of the public API that loads and runs programs. Its target is //:runtime.
#pragma once

// IWYU pragma: begin_exports
#include "core/device.h"
#include "core/error.h"
#include "core/status.h"
#include "core/threads.h"
#include "generation/options.h"
#include "ops/custom_op.h"
#include "ops/tensor.h"
#include "serving/program.h"
// IWYU pragma: end_exports
