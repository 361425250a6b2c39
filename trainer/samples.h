// The rows that a spec's reader gives, as files, so that every task reads them as it reads any.
#pragma once

#include <string>

#include "trainer/options.h"

namespace lockstep::trainer {

class SampleFiles {
 public:
  // Points the data flags at the files, which go with this object. Does nothing without a reader.
  SampleFiles(Options& options, const std::string& parent);
  SampleFiles(const SampleFiles&) = delete;
  SampleFiles& operator=(const SampleFiles&) = delete;
  ~SampleFiles() { Remove(); }

 private:
  void Remove() const;

  std::string folder_;
};

}  // namespace lockstep::trainer
