// The rows that a spec's reader gives, as files, so that every task reads them as it reads any.
#pragma once

#include <string>

#include "trainer/config/flag_groups.h"
#include "trainer/files/scratch_folder.h"
#include "trainer/spec.h"

namespace lockstep::trainer {

class SampleFiles {
 public:
  // Writes the rows of the spec's reader under `parent`, and points the data flags at those files,
  // which are removed with this object.
  SampleFiles(const TrainerSpec& spec, DataFlags& data, const std::string& parent);

 private:
  ScratchFolder folder_;
};

}  // namespace lockstep::trainer
