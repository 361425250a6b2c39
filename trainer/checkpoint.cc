#include "trainer/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"
#include "io/sha256.h"
#include "models/weight_files.h"
#include "ops/storage.h"

namespace lockstep::trainer {
namespace {

constexpr char kManifestFile[] = "checkpoint.json";
constexpr char kOptimizerFile[] = "optimizer.safetensors";

Json ToJson(const Extents& extents) { return Json::Array(extents.begin(), extents.end()); }

Extents ToExtents(const Json& json) {
  Extents extents;
  for (const Json& length : json.AsArray()) extents.push_back(length.AsInt());
  return extents;
}

// One process holds each tensor whole, so it writes one slice for each.
void Describe(const Tensors& tensors, const char* file, Json::Object& described) {
  for (const Tensor& tensor : tensors) {
    const Json shape = ToJson(Evaluate(tensor.shape()));
    const Json slice = Json::Object{{"file", file},
                                    {"key", tensor.name()},
                                    {"start", ToJson(Extents(tensor.rank()))},
                                    {"shape", shape},
                                    {"offset", 0}};
    described.emplace_back(tensor.name(), Json::Object{{"dtype", NameOf(tensor.dtype())},
                                                       {"shape", shape},
                                                       {"slices", Json::Array{slice}}});
  }
}

// A slice is a run of a box's elements in row-major order, from `offset` on. Returns how many.
int64_t PlaceSlice(const Json& slice, const models::WeightFiles& file, const Tensor& tensor) {
  const std::string& key = slice["key"].AsString();
  const Extents whole = Evaluate(tensor.shape());
  const Extents start = ToExtents(slice["start"]);
  const Extents box = ToExtents(slice["shape"]);
  const int64_t offset = slice["offset"].AsInt();
  const int64_t count = NumElements(file.ShapeOf(key)).value();
  bool fits = start.size() == whole.size() && box.size() == whole.size();
  for (size_t axis = 0; fits && axis < whole.size(); ++axis) {
    fits = start[axis] >= 0 && box[axis] >= 0 && box[axis] <= whole[axis] - start[axis];
  }
  Require(fits && offset >= 0 && offset <= NumElements(box) - count,
          "a slice lies outside the tensor");
  if (count == NumElements(whole)) {
    file.Load(key, ViewOf(tensor, {tensor.dtype(), file.ShapeOf(key)}));
    DataOf(tensor);
    return count;
  }
  const Tensor values = NewTensor({tensor.dtype(), file.ShapeOf(key)});
  file.Load(key, values);
  ++StorageOf(tensor).version;
  std::byte* target = DataOf(tensor);
  const kernels::Layout layout = kernels::DenseLayout(whole);
  const int64_t size = SizeOf(tensor.dtype());
  for (int64_t done = 0, run = 0; done < count; done += run) {
    int64_t at = 0;
    int64_t rest = offset + done;
    run = std::min(count - done, box.back() - rest % box.back());
    for (size_t axis = box.size(); axis-- > 0; rest /= box[axis])
      at += (start[axis] + rest % box[axis]) * layout.strides[axis];
    std::memcpy(target + at * size, values.bytes().data() + done * size, run * size);
  }
  return count;
}

}  // namespace

void WriteCheckpoint(const std::string& folder, const CheckpointContents& contents) {
  const std::string staging = folder + ".incomplete";
  const absl::Cleanup tidy = [&] { CatchErrors([&] { RemoveAll(staging); }).IgnoreError(); };
  RemoveAll(staging);
  contents.save_model(staging);
  models::SaveTensors(JoinPath(staging, kOptimizerFile), contents.optimizer);
  Json::Object files;
  for (const std::string& name : ListFolder(staging))
    files.emplace_back(name, Sha256::Of(File(JoinPath(staging, name))));
  Json::Object tensors;
  Describe(contents.weights, models::kWeightsFile, tensors);
  Describe(contents.optimizer, kOptimizerFile, tensors);
  Json manifest = Json::Object{{"format_version", kCheckpointFormatVersion},
                               {"state", contents.state},
                               {"files", files},
                               {"tensors", tensors}};
  manifest.Set("sha256", Sha256::Of(manifest.ToString()));
  WriteFile(JoinPath(staging, kManifestFile), manifest.ToString() + "\n");
  RemoveCheckpoint(folder);
  RenameDurably(staging, folder);
}

void RemoveCheckpoint(const std::string& folder) {
  if (!IsFolder(folder)) return;
  const std::string doomed = folder + ".old.incomplete";
  RemoveAll(doomed);
  RenameDurably(folder, doomed);
  RemoveAll(doomed);
}

Checkpoint::Checkpoint(std::string folder) : folder_(std::move(folder)) {
  const std::string path = JoinPath(folder_, kManifestFile);
  Require(IsFolder(folder_), "there is no checkpoint folder ", folder_);
  Require(IsFile(path), folder_, " has no ", kManifestFile,
          ", so it is not a whole Lockstep checkpoint");
  manifest_ = Json::ParseFile(path);
  WithContext(path, [&] { manifest_["format_version"].AsInt(); });
  if (const int64_t version = manifest_["format_version"].AsInt();
      version > kCheckpointFormatVersion) {
    throw NewerCheckpoint(absl::StrCat(folder_, " has format version ", version,
                                       ", and this release reads up to ",
                                       kCheckpointFormatVersion));
  }
  const Json checksum = manifest_["sha256"];
  manifest_.Erase("sha256");
  Require(checksum == Json(Sha256::Of(manifest_.ToString())), path, " fails its checksum");
  for (const auto& [name, digest] : manifest_["files"].AsObject()) {
    Require(IsPlainName(name), path, " names a file outside its folder");
    Require(digest == Json(Sha256::Of(File(JoinPath(folder_, name)))), JoinPath(folder_, name),
            " fails its checksum");
  }
}

void Checkpoint::Load(const Tensors& tensors) const {
  std::map<std::string, models::WeightFiles> files;
  std::map<std::string_view, const Json*> stored;
  for (const auto& [name, entry] : manifest_["tensors"].AsObject()) stored[name] = &entry;
  for (const Tensor& tensor : tensors) {
    WithContext(absl::StrCat(folder_, ": '", tensor.name(), "'"), [&] {
      Require(stored.contains(tensor.name()), "the checkpoint lacks it");
      const Json& entry = *stored[tensor.name()];
      Require(ToShape(ToExtents(entry["shape"])) == tensor.shape(), "the model has it as ",
              tensor.type(), ", and the checkpoint differs");
      int64_t count = 0;
      for (const Json& slice : entry["slices"].AsArray()) {
        const std::string& name = slice["file"].AsString();
        Require(manifest_["files"].Has(name), "its file is not among the checkpoint's");
        count += PlaceSlice(slice, files.try_emplace(name, JoinPath(folder_, name)).first->second,
                            tensor);
      }
      Require(NumElements(tensor.shape()) == count, "its slices do not cover it");
    });
  }
}

}  // namespace lockstep::trainer
