// Tells Lockstep's outputs from other files by their contents, where no manifest lists them. Each
// is false for a path that holds no regular file.
#pragma once

#include <string>

namespace lockstep::trainer {

bool IsOwnWeights(const std::string& path);
bool IsOwnMetrics(const std::string& path);
bool IsOwnTrace(const std::string& path);
bool IsOwnPassDump(const std::string& path);

// True for what `predict` of the first release wrote for a classifier or a regression. That
// release noted no checksums.
bool IsFirstReleasesPredictions(const std::string& path);

// True if a run has logged to the folder.
bool HoldsOwnLogs(const std::string& folder);

}  // namespace lockstep::trainer
