#include "generation/kv_cache.h"

#include "absl/strings/str_cat.h"
#include "ops/ops.h"

namespace lockstep {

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
