#include "models/save_weights.h"

#include "core/status.h"
#include "distributed/host.h"
#include "models/hf/weight_files.h"
#include "ops/state/parameter.h"

namespace lockstep {

absl::Status SaveWeights(const std::string& path, const Tensors& tensors) {
  return CatchErrors([&] {
    distributed::IsRankZero() ? models::SaveTensors(path, tensors, models::Saved::kGathered)
                              : models::HelpSaveTensors(tensors);
    distributed::Barrier("waiting for the weights to be saved");
  });
}

absl::Status LoadWeights(const std::string& path, const Tensors& tensors) {
  return CatchErrors([&] {
    const models::WeightFiles file(path);
    const auto load = [&](const Tensor& tensor, const Tensor& target) {
      const FilePiece place = PlaceInFile(tensor);
      Require(file.Has(place.name), path, " has no tensor '", place.name, "'");
      place.is_saved ? file.LoadPiece(place.name, place, target) : file.Load(place.name, target);
    };
    for (const Tensor& tensor : tensors) {
      Require(IsWhole(tensor), "'", tensor.name(),
              "' has been divided among the ranks; load it before that");
      load(tensor, NewTensor(tensor.type()));  // Checks it, and reads nothing.
    }
    for (const Tensor& tensor : tensors) load(tensor, tensor);
  });
}

}  // namespace lockstep
