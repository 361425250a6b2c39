// What the precision flags ask for.
#pragma once

#include "amp/autocast.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// Whether each weight keeps a 16-bit copy: --optimize_cast, or what other flags imply for it.
bool KeepsWeightCopies(const Options& options);

// Tells the user if --optimize_cast=false cannot take effect.
void NoteOverruledCastFlag(const Options& options);

amp::AutocastOptions AutocastOf(const Options& options);

// As in "bf16 O2".
std::string PrecisionName(const PrecisionFlags& precision);

}  // namespace lockstep::trainer
