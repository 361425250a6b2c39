// The files with which sentence-transformers turns an encoder into an embedding model.
//
// Checkpoints and programs have no subfolders, so config.json repeats what they say, under
// kEmbeddingKey: "pooling", "normalize", "max_seq_length", "prompts" and "similarity_fn_name".
#pragma once

#include <string>
#include <vector>

#include "io/hub/hub.h"
#include "io/json.h"

namespace lockstep::models {

inline constexpr char kModulesFile[] = "modules.json";

// The names of the files, and of the one folder.
std::vector<std::string> SentenceFileNames();

// The value for kEmbeddingKey. Null if the model has no kModulesFile. Throws for a module or a
// setting that Lockstep lacks.
Json ReadSentenceFiles(ModelFiles& files);

// Does nothing unless `config` has kEmbeddingKey.
void WriteSentenceFiles(const std::string& folder, const Json& config);

}  // namespace lockstep::models
