// What a command writes besides a run's folder: --output_file, --trace_file, --dump_passes and a
// compiled program.
#pragma once

#include "trainer/config/options.h"

namespace lockstep::trainer {

// Throws if one of these outputs would replace an input, another output, or a file that Lockstep
// did not write. It changes nothing.
void CheckOutputFiles(const Options& options, bool compiles = false);

// The same for the --output_file of `export`, which replaces only an unedited export, if asked to.
void CheckExportedFile(const Options& options);

// Notes the checksum of --output_file in the cache, so that an edit of it is not written over.
void RememberOutputFile(const Options& options);

}  // namespace lockstep::trainer
