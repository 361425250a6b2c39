// The state of a `for` tag, which its body sees as `loop`.
#pragma once

#include <functional>

#include "data/chat/jinja/value.h"

namespace lockstep::jinja {

class Loop {
 public:
  // `keeps` is the tag's condition, if it has one. That may read what the body has changed, so it
  // is asked as late as Jinja asks it.
  Loop(const TemplateValue& source, std::function<bool(const TemplateValue&)> keeps);

  // Goes to the next item, if there is one.
  bool Advance() { return Has(++index_); }

  TemplateValue item() const { return At(index_); }
  TemplateValue Attribute(const TemplateValue& name);

 private:
  bool Has(int64_t index);
  TemplateValue At(int64_t index) const;
  int64_t Length();

  TemplateValue all_;
  std::function<bool(const TemplateValue&)> keeps_;
  size_t asked_ = 0;
  TemplateValue::Items kept_;
  int64_t index_ = -1;
};

}  // namespace lockstep::jinja
