#include "generation/kv_cache.h"

#include "absl/strings/str_cat.h"
#include "ops/ops.h"

namespace lockstep {

PageShape PageShape::FromJson(const Json& json) {
  const PageShape shape{json["layers"].AsInt(), json["heads"].AsInt(), json["width"].AsInt(),
                        json.Int("stable_length", INT64_MAX)};
  for (const int64_t length : {shape.layers, shape.heads, shape.width})
    Require(length >= 1 && length <= 1 << 14, "the shape of the cache's pages is damaged");
  return shape;
}

Json PageShape::ToJson() const {
  Json json = Json::Object{{"layers", layers}, {"heads", heads}, {"width", width}};
  if (stable_length != INT64_MAX) json.Set("stable_length", stable_length);
  return json;
}

CachedRows KvCache::Rows(bool of_source) const {
  const std::string prefix = of_source ? "source_" : "cache_";
  return {inputs_->at("cache"), inputs_->at(prefix + "rows"), inputs_->at(prefix + "pages")};
}

Dim KvCache::length() const {
  if (inputs_ == nullptr) return 0;
  const auto first = inputs_->lower_bound(kGrowingCache);
  return first != inputs_->end() && first->first.starts_with(kGrowingCache) ? first->second.dim(1)
                                                                            : 0;
}

Tensor KvCache::Extend(const std::string& name, const Tensor& fresh) {
  if (inputs_ == nullptr) return fresh;
  const std::string key = absl::StrCat(kGrowingCache, name);
  return outputs_[key] = inputs_->contains(key) ? Concat({inputs_->at(key), fresh}, 1) : fresh;
}

Tensor KvCache::Keep(const std::string& name, const std::function<Tensor()>& compute) {
  if (inputs_ == nullptr) return compute();
  const std::string key = absl::StrCat(kFixedCache, name);
  return inputs_->contains(key) ? inputs_->at(key) : outputs_[key] = compute();
}

}  // namespace lockstep
