// The public API with the trainer. Its target is //:trainer.
#pragma once

// IWYU pragma: begin_exports
#include "lockstep.h"
#include "trainer/spec.h"
#include "trainer/trainer.h"
// IWYU pragma: end_exports
