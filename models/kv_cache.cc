#include "models/kv_cache.h"

#include "absl/strings/str_cat.h"
#include "ops/ops.h"

namespace lockstep::models {

Dim KvCache::length() const {
  if (inputs_ == nullptr) return 0;
  const auto first = inputs_->lower_bound(kGrowing);
  return first != inputs_->end() && first->first.starts_with(kGrowing) ? first->second.dim(1) : 0;
}

Tensor KvCache::Extend(const std::string& name, const Tensor& fresh) {
  if (inputs_ == nullptr) return fresh;
  const std::string key = absl::StrCat(kGrowing, name);
  return outputs_[key] = inputs_->contains(key) ? Concat({inputs_->at(key), fresh}, 1) : fresh;
}

Tensor KvCache::Keep(const std::string& name, const std::function<Tensor()>& compute) {
  if (inputs_ == nullptr) return compute();
  const std::string key = absl::StrCat(kFixed, name);
  return inputs_->contains(key) ? inputs_->at(key) : outputs_[key] = compute();
}

}  // namespace lockstep::models
