// `lockstep export`: a model, with any adapter merged, as a Hugging Face folder or a GGUF file.
#pragma once

#include "trainer/config/options.h"

namespace lockstep::trainer {

void Export(const Options& options);

}  // namespace lockstep::trainer
