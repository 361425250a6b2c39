#include "data/chat/jinja/loop.h"

namespace lockstep::jinja {

Loop::Loop(const TemplateValue& source, std::function<bool(const TemplateValue&)> keeps)
    : all_(source.Iterated()), keeps_(std::move(keeps)) {}

bool Loop::Has(int64_t index) {
  if (!keeps_) return index < std::ssize(all_.items());
  while (index >= std::ssize(kept_) && asked_ < all_.items().size()) {
    const TemplateValue& candidate = all_.items()[asked_++];
    if (keeps_(candidate)) kept_.push_back(candidate);
  }
  return index < std::ssize(kept_);
}

TemplateValue Loop::At(int64_t index) const {
  const TemplateValue::Items& items = keeps_ ? kept_ : all_.items();
  return index >= 0 && index < std::ssize(items) ? items[index] : TemplateValue();
}

int64_t Loop::Length() {
  Has(INT64_MAX);
  return std::ssize(keeps_ ? kept_ : all_.items());
}

TemplateValue Loop::Attribute(const TemplateValue& name) {
  const std::string& key = name.text();
  if (key == "index0") return index_;
  if (key == "index") return index_ + 1;
  if (key == "first") return index_ == 0;
  if (key == "last") return !Has(index_ + 1);
  if (key == "length") return Length();
  if (key == "revindex") return Length() - index_;
  if (key == "revindex0") return Length() - index_ - 1;
  if (key == "previtem" && index_ > 0) return At(index_ - 1);
  if (key == "nextitem" && Has(index_ + 1)) return At(index_ + 1);
  for (const char* other : {"changed", "cycle", "depth", "depth0"})
    Require(key != other, "'loop.", other, "' is not supported");
  return TemplateValue::Undefined(name);
}

}  // namespace lockstep::jinja
