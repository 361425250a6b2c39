// The flags of LoRA: they ask for a new adapter, or must agree with the one that is loaded.
#pragma once

#include "models/hf/source.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// Has `source` add the adapter that --use_peft asks for. If it is a stored adapter, the flags take
// that one's values, and a given flag that differs is refused.
void SettleLoraFlags(models::ModelSource& source, Options& options);

// The same for --lora_target_modules, whose many spellings only the built model can compare.
void CheckLoraTargets(const Options& options, const models::LoadedModel& loaded);

}  // namespace lockstep::trainer
