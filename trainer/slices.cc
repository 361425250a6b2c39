#include "trainer/slices.h"

#include "distributed/shards.h"
#include "ops/storage.h"

namespace lockstep::trainer {
namespace {

using distributed::Axis;
using distributed::OwnShard;
using distributed::Range;

Json ToJson(const Extents& extents) { return Json::Array(extents.begin(), extents.end()); }

Extents ToExtents(const Json& json) {
  Extents extents;
  for (const Json& length : json.AsArray()) extents.push_back(length.AsInt());
  return extents;
}

Range HeldRange(const Tensor& tensor) {
  const int64_t size = NumElements(tensor.shape()).value();
  return StorageOf(tensor).is_split() ? OwnShard(size) : Range{0, size};
}

// A slice is a run of a box's elements in row-major order, from `offset` on. Reads those that the
// rank holds into `target`, and returns how many the slice has.
int64_t PlaceSlice(const Json& slice, const SafetensorsReader& file, const Tensor& tensor,
                   std::byte* target) {
  const auto found = file.entries().find(slice["key"].AsString());
  Require(found != file.entries().end() && found->second.dtype == tensor.dtype(), file.path(),
          " does not hold it as ", tensor.dtype());
  const Extents whole = Evaluate(tensor.shape());
  const Extents start = ToExtents(slice["start"]);
  const Extents box = ToExtents(slice["shape"]);
  const int64_t offset = slice["offset"].AsInt();
  const int64_t count = NumElements(found->second.extents);
  bool fits = start.size() == whole.size() && box.size() == whole.size();
  for (size_t axis = 0; fits && axis < whole.size(); ++axis) {
    fits = start[axis] >= 0 && box[axis] >= 0 && box[axis] <= whole[axis] - start[axis];
  }
  Require(fits && offset >= 0 && offset <= NumElements(box) - count,
          "a slice lies outside the tensor");
  const Range held = HeldRange(tensor);
  const kernels::Layout layout = kernels::DenseLayout(whole);
  const int64_t size = SizeOf(tensor.dtype());
  for (int64_t done = 0, run = 0; done < count; done += run) {
    int64_t at = 0;
    int64_t rest = offset + done;
    run = box == whole ? count : std::min(count - done, box.back() - rest % box.back());
    for (size_t axis = box.size(); axis-- > 0; rest /= box[axis])
      at += (start[axis] + rest % box[axis]) * layout.strides[axis];
    const int64_t first = std::max(at, held.start);
    const int64_t end = std::min(at + run, held.end());
    if (first < end) {
      file.Read(found->second, (done + first - at) * size, (end - first) * size,
                target + (first - held.start) * size);
    }
  }
  return count;
}

}  // namespace

std::pair<Tensor, int64_t> PartToSave(const Tensor& tensor) {
  const Range held = HeldRange(tensor);
  const Range own =
      OwnShard(held.count, StorageOf(tensor).is_split() ? Axis::kReplica : Axis::kData);
  if (own.count == held.count) return {HeldPart(tensor), held.start};
  const Tensor part = ViewOf(HeldPart(tensor), {tensor.dtype(), {own.count}});
  part.impl().offset += own.start * SizeOf(tensor.dtype());
  return {part, held.start + own.start};
}

Json DescribeSlice(const Tensor& tensor, const std::string& file, int64_t offset) {
  return Json::Object{{"file", file},
                      {"key", tensor.name()},
                      {"start", ToJson(Extents(tensor.rank()))},
                      {"shape", ToJson(Evaluate(tensor.shape()))},
                      {"offset", offset}};
}

Json DescribeTensor(const Tensor& tensor, const Json::Array& slices) {
  return Json::Object{{"dtype", NameOf(tensor.dtype())},
                      {"shape", ToJson(Evaluate(tensor.shape()))},
                      {"slices", slices}};
}

void LoadSlices(const Json& described,
                const std::function<const SafetensorsReader&(const std::string&)>& open,
                const Tensor& tensor) {
  Require(ToShape(ToExtents(described["shape"])) == tensor.shape(), "the model has it as ",
          tensor.type(), ", and the checkpoint differs");
  Storage& storage = StorageOf(HeldPart(tensor));
  storage.Overwrite([](void*) {});
  std::byte* target = DataOf(HeldPart(tensor));
  int64_t count = 0;
  for (const Json& slice : described["slices"].AsArray())
    count += PlaceSlice(slice, open(slice["file"].AsString()), tensor, target);
  ReleaseOffloaded(target);
  Require(NumElements(tensor.shape()) == count, "its slices do not cover it");
}

}  // namespace lockstep::trainer
