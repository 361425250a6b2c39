// The model in a run's output folder, and the record of which files there are its own.
// docs/files.md describes the record.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trainer/config/flag_groups.h"
#include "trainer/files/input_files.h"

namespace lockstep::trainer {

inline constexpr int kSavedFilesVersion = 1;
inline constexpr char kSavedFilesRecord[] = "saved_files.json";

// Every file that is read as a part of a tokenizer, and of a model with its tokenizer.
const std::vector<std::string>& TokenizerFileNames();
std::vector<std::string> ModelFileNames();

// Throws if the saved model would replace another's file or be read together with one, or if it
// would replace one of the `inputs`, where those are given.
void CheckMaySaveModel(const std::string& folder, const ModelFlags& model,
                       const InputFiles* inputs);

// `write` fills an empty folder, whose files then replace the earlier model in one step. All ranks
// call it, and rank 0 writes.
void SaveFinalModel(const std::string& folder, const ModelFlags& model,
                    const std::function<void(const std::string&)>& write);

}  // namespace lockstep::trainer
