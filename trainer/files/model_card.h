// The model card and the plot of the curves, in a run's output folder.
//
// People edit cards, and an edit must neither be lost nor block a later run. So these two files are
// not in the folder's record: each ends in a comment with its own checksum, and is replaced only
// while that holds.
#pragma once

#include <string>

#include "trainer/loop/best_model.h"
#include "trainer/setup/setup.h"

namespace lockstep::trainer {

inline constexpr char kCardFile[] = "README.md";
inline constexpr char kCurvesFile[] = "curves.svg";

// Writes both into `staging`. `given` has the flags as the user gave them, and `evaluation` is of
// the model that is being saved.
void WriteModelCard(const std::string& staging, const Options& given, const Setup& setup,
                    const models::LoadedModel& loaded, const Evaluation& evaluation);

// True for one of the two files, as it was written.
bool IsUneditedCard(const std::string& path);

}  // namespace lockstep::trainer
