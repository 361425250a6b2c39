// Values as text, as Python writes them.
#pragma once

#include <optional>
#include <string>

#include "data/chat/jinja/value.h"

namespace lockstep::jinja {

// Python's str(). An undefined value is empty. Values whose text would hold an address are refused.
void Print(const TemplateValue& value, std::string& out);
std::string Printed(const TemplateValue& value);

// The options of Python's json.dumps.
struct JsonStyle {
  bool only_ascii = false;
  bool sorts_keys = false;
  std::optional<std::string> indent;
  std::string after_item = ", ";
  std::string after_key = ": ";
};

std::string ToJson(const TemplateValue& value, const JsonStyle& style);

// `format % values`, with %s, %d and %%.
std::string FormatWithPercent(std::string_view format, const TemplateValue::Items& values);

}  // namespace lockstep::jinja
