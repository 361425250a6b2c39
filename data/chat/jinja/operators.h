// Python's operators, and Jinja's ways into a value.
#pragma once

#include <string_view>

#include "data/chat/jinja/value.h"

namespace lockstep::jinja {

// `op` is one of + - * / // % ** ~. Integers beyond 64 bits are refused.
TemplateValue Calculate(std::string_view op, const TemplateValue& a, const TemplateValue& b);

// `op` is one of == != < <= > >= "in" and "not in".
bool Compare(std::string_view op, const TemplateValue& a, const TemplateValue& b);

bool Less(const TemplateValue& a, const TemplateValue& b);

// `object.name` looks for a method first, and `object[key]` for an item. Each then tries the other.
TemplateValue Attribute(const TemplateValue& object, const TemplateValue& name);
TemplateValue Item(const TemplateValue& object, const TemplateValue& key);

// A bound that is left out is none.
TemplateValue Slice(const TemplateValue& object, const TemplateValue& start,
                    const TemplateValue& stop, const TemplateValue& step);

}  // namespace lockstep::jinja
