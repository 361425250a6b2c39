// Puts a new or a stored LoRA adapter on a model, with the layers and the heads that PEFT would.
#pragma once

#include "models/hf/source.h"

namespace lockstep::models {

// True if the adapter changes the token table or the output layer, which `config` ties. PEFT then
// gives each its own weights. Throws where that is not supported.
bool AdapterUnties(const AdapterConfig& adapter, const Family& family, Head head,
                   const Json& config);

// Both set `loaded.adapter`, all but its base. A head whose weights are fresh is trained whole,
// since the base could not give it again.
void AddNewAdapter(nn::LoraOptions options, const Family& family, Head head, LoadedModel& loaded);
void AddStoredAdapter(AdapterFolder& folder, const Family& family, Head head, LoadedModel& loaded);

}  // namespace lockstep::models
