// Named tensors in safetensors files: one file, or the shards that an index lists.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/hub/hub.h"
#include "io/safetensors.h"
#include "ops/tensor.h"

namespace lockstep {
struct FilePiece;
}  // namespace lockstep

namespace lockstep::models {

inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kWeightsIndexFile[] = "model.safetensors.index.json";

class WeightFiles {
 public:
  explicit WeightFiles(const std::string& path) { Add(path); }

  explicit WeightFiles(ModelFiles& files);

  bool Has(const std::string& name) const { return readers_.contains(name); }
  std::vector<std::string> Names() const;
  const SafetensorsReader::Entry& EntryOf(const std::string& name) const;
  Shape ShapeOf(const std::string& name) const { return ToShape(EntryOf(name).extents); }

  // Overwrites `target`, converting between float dtypes. Throws if the shapes differ. A tensor
  // that has no memory yet is read when it is first used.
  void Load(const std::string& name, const Tensor& target) const;

  // The same, for a float tensor that is a `piece` of the stored one.
  void LoadPiece(const std::string& name, const FilePiece& piece, const Tensor& target) const;

  bool SameValues(const std::string& first, const std::string& second) const;

  // A hash of the start of each tensor, which tells two trained models apart. Adapters store their
  // base's, so the formula must not change.
  std::string Fingerprint() const;

 private:
  void Add(const std::string& path);

  // Throws unless the tensor has this shape, and loads as that dtype.
  const SafetensorsReader::Entry& CheckedEntry(const std::string& name,
                                               const TensorType& type) const;

  std::map<std::string, std::shared_ptr<SafetensorsReader>> readers_;  // By tensor.
};

// Throws, giving the command that converts them, if the model has PyTorch's or Paddle's pickles.
void RefuseUnconverted(ModelFiles& files);

// False if opening them would start a download.
bool WeightsAreOnDisk(const ModelFiles& files);

// Its values, for saving. A tensor that has no memory yet gets none by that.
Tensor Unkept(const Tensor& tensor);

// Adds the `bytes` of `weight` to a file's tensors. The pieces of one must come in their order.
void AddToFile(const Tensor& weight, const std::string& prefix, TensorBytes bytes,
               std::map<std::string, TensorBytes>& file);

enum class Saved : uint8_t { kAsHeld, kGathered };

// Writes the tensors under `prefix` and their names, and refuses a trainable weight that is not
// finite. For kGathered, rank 0 calls SaveTensors while all other ranks call HelpSaveTensors.
void SaveTensors(const std::string& path, const Tensors& tensors, Saved saved = Saved::kAsHeld,
                 const std::string& prefix = "");
void HelpSaveTensors(Tensors tensors);

}  // namespace lockstep::models
