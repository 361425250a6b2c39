#include "trainer/checkpoint/slices.h"

#include "distributed/shards.h"
#include "ops/state/parameter.h"

namespace lockstep::trainer {
namespace {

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
  return ParameterOf(tensor).is_split() ? OwnShard(size) : Range{0, size};
}

// A slice is a run of a box's elements in row-major order, from `offset` on. Reads those that the
// rank holds into `target`, and returns how many the slice has.
int64_t PlaceSlice(const Json& slice, const SafetensorsReader& file, const Tensor& tensor,
                   std::byte* target) {
  const auto found = file.entries().find(slice["key"].AsString());
  Require(found != file.entries().end() && found->second.dtype == tensor.dtype(), file.path(),
          " does not hold it as ", tensor.dtype());
  const Shape shape = WholeType(tensor).shape;
  const Extents whole = slice.Has("view") ? ToExtents(slice["view"]) : Evaluate(shape);
  const Extents start = ToExtents(slice["start"]);
  const Extents box = ToExtents(slice["shape"]);
  const int64_t offset = slice["offset"].AsInt();
  // With "skip", the box is only a run of the stored tensor, after so many elements.
  const int64_t stored = NumElements(found->second.extents);
  const int64_t skip = slice.Int("skip", 0);
  const int64_t count = slice.Has("skip") ? NumElements(box) : stored;
  bool fits = start.size() == whole.size() && box.size() == whole.size() &&
              NumElements(shape) == NumElements(ToShape(whole));
  for (size_t axis = 0; fits && axis < whole.size(); ++axis) {
    fits = start[axis] >= 0 && box[axis] >= 0 && box[axis] <= whole[axis] - start[axis];
  }
  Require(fits && offset >= 0 && offset <= NumElements(box) - count && skip >= 0 &&
              skip <= stored - count,
          "a slice lies outside the tensor");
  const OwnElements own(tensor);
  const kernels::Layout layout = kernels::DenseLayout(whole);
  const int64_t size = SizeOf(tensor.dtype());
  for (int64_t done = 0, run = 0; done < count; done += run) {
    int64_t at = 0;
    int64_t rest = offset + done;
    run = box == whole ? count : std::min(count - done, box.back() - rest % box.back());
    for (size_t axis = box.size(); axis-- > 0; rest /= box[axis])
      at += (start[axis] + rest % box[axis]) * layout.strides[axis];
    own.Within({at, run}, [&](int64_t from, int64_t to, int64_t length) {
      file.Read(found->second, (skip + done + from - at) * size, length * size, target + to * size);
    });
  }
  return count;
}

}  // namespace

OwnElements::OwnElements(const Tensor& tensor) : held(HeldRange(tensor)) {
  if (const std::optional<Division>& division = ParameterOf(tensor).placement.division) {
    period = division->length * division->inner;
    own = {division->OwnRange().start * division->inner,
           division->OwnRange().count * division->inner};
  } else {
    period = NumElements(tensor.shape()).value();
    own = {0, period};
  }
}

Range OwnElements::RunFrom(int64_t place) const {
  const int64_t in_part = held.start + place;
  const int64_t in_run = in_part % own.count;
  return {in_part / own.count * period + own.start + in_run, own.count - in_run};
}

std::pair<Tensor, int64_t> PartToSave(const Tensor& tensor) {
  if (!ParameterOf(tensor).placement.IsFirstHolder()) return {NewTensor({tensor.dtype(), {0}}), 0};
  const Range held = HeldRange(tensor);
  const Range own = OwnShard(held.count, ParameterOf(tensor).CopiesAxis());
  if (own.count == held.count) return {HeldPart(tensor), held.start};
  const Tensor part = ViewOf(HeldPart(tensor), {tensor.dtype(), {own.count}});
  part.impl().offset += own.start * SizeOf(tensor.dtype());
  return {part, held.start + own.start};
}

Json DescribeWhole(const Tensor& tensor, const std::string& file) {
  return Json::Object{{"file", file},
                      {"key", tensor.name()},
                      {"start", ToJson(Extents(tensor.rank()))},
                      {"shape", ToJson(Evaluate(WholeType(tensor).shape))},
                      {"offset", 0}};
}

Json DescribePart(const Tensor& tensor, const std::string& file, int64_t offset) {
  Json slice = DescribeWhole(tensor, file);
  slice.Set("offset", offset);
  if (ParameterOf(tensor).placement.division) {
    const OwnElements elements(tensor);
    const int64_t runs = NumElements(tensor.shape()).value() / elements.own.count;
    slice.Set("view", ToJson({runs, elements.period}));
    slice.Set("start", ToJson({0, elements.own.start}));
    slice.Set("shape", ToJson({runs, elements.own.count}));
  }
  return slice;
}

Json DescribeTensor(const Tensor& tensor, const Json::Array& slices) {
  return Json::Object{{"dtype", NameOf(tensor.dtype())},
                      {"shape", ToJson(Evaluate(WholeType(tensor).shape))},
                      {"slices", slices}};
}

void LoadSlices(const Json& described,
                const std::function<const SafetensorsReader&(const std::string&)>& open,
                const Tensor& tensor) {
  const TensorType whole = WholeType(tensor);
  Require(ToShape(ToExtents(described["shape"])) == whole.shape, "the model has it as ", whole,
          ", and the checkpoint differs");
  if (!ParameterOf(tensor).placement.IsHeld()) return;
  int64_t count = 0;
  StorageOf(HeldPart(tensor)).OverwriteNow([&](void* target) {
    for (const Json& slice : described["slices"].AsArray())
      count += PlaceSlice(slice, open(slice["file"].AsString()), tensor,
                          static_cast<std::byte*>(target));
  });
  Require(NumElements(whole.shape) == count, "its slices do not cover it");
}

}  // namespace lockstep::trainer
