// The filters, tests, methods and functions that a template can call. Each refuses by name one that
// it lacks.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/chat/jinja/value.h"

namespace lockstep::jinja {

struct Arguments {
  struct Parameter {
    std::string_view name;
    std::optional<TemplateValue> fallback;  // Without one, it must be given.
  };

  // A value for each parameter, in their order. Any other argument is refused.
  TemplateValue::Items Bind(const std::vector<Parameter>& parameters) const;

  TemplateValue::Items positional;
  TemplateValue::Members named;
};

// filters.cc
TemplateValue ApplyFilter(std::string_view name, const TemplateValue& input,
                          const Arguments& arguments);

// list_filters.cc. Unset if `name` is not one of those.
std::optional<TemplateValue> ApplyListFilter(std::string_view name, const TemplateValue& input,
                                             const Arguments& arguments);

// predicates.cc: what follows `is`.
bool ApplyTest(std::string_view name, const TemplateValue& input, const Arguments& arguments);

// methods.cc. It finds every method that Python has, since one hides a dict's key of that name.
std::optional<TemplateValue> FindMethod(const TemplateValue& object, const TemplateValue& name);
TemplateValue CallMethod(const TemplateValue& object, std::string_view name,
                         const Arguments& arguments);

// functions.cc. `namespace` gives a dict, of which the interpreter makes one.
bool IsFunction(std::string_view name);
TemplateValue CallFunction(std::string_view name, const Arguments& arguments);

// The day that `strftime_now` always gives, at midnight. The real one would make the tokens differ
// between runs, ranks and resumes.
inline constexpr char kToday[] = "2026-01-01";

// For the parameters that take a string or none.
inline std::optional<std::string_view> TextOrNone(const TemplateValue& value) {
  if (value.is(Kind::kNone)) return std::nullopt;
  return value.text();
}

}  // namespace lockstep::jinja
