// One checkpoint folder: writing it atomically, and reading it back checked. docs/checkpoints.md
// describes the format. Failures throw Error.
#pragma once

#include <functional>
#include <string>

#include "io/json.h"
#include "ops/tensor.h"

namespace lockstep::trainer {

// The newest. Only a checkpoint of an adapter needs it, and any other is written in version 1.
inline constexpr int kCheckpointFormatVersion = 2;
inline constexpr char kCheckpointFile[] = "checkpoint.json";

struct CheckpointContents {
  Json state;  // The step, the settings and the best result so far.

  // Writes the model's files, with `weights` in `weights_file`, into a folder.
  std::function<void(const std::string& folder)> save_model;
  Tensors weights;
  Tensors optimizer;
  std::string weights_file = "model.safetensors";
  std::string key_prefix;  // Before each weight's name in that file.
};

// The folder appears whole or not at all, and replaces one of the same name. All ranks call it, and
// each writes a part of the optimizer's state.
void WriteCheckpoint(const std::string& folder, const CheckpointContents& contents);

// Renames it first, so that no part of it is left under its name. One that has changed since it was
// saved is only renamed, with a note.
void RemoveCheckpoint(const std::string& folder);

class Checkpoint {
 public:
  // Verifies every file's checksum.
  explicit Checkpoint(std::string folder);

  const std::string& folder() const { return folder_; }
  const Json& state() const { return manifest_["state"]; }
  const Json& tensors() const { return manifest_["tensors"]; }

  // Overwrites each tensor with the stored one of its name, from whatever slices that was saved in.
  // Of a sharded tensor, it reads only this rank's part.
  void Load(const Tensors& tensors) const;

 private:
  std::string folder_;
  Json manifest_;
};

}  // namespace lockstep::trainer
